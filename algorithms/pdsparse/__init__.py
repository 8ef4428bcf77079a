"""PD-Sparse (Yen, Huang, Zhong, Ravikumar and Dhillon, 2016): one max-margin problem over all labels."""
