"""Classification of sparse rows among very many labels."""
