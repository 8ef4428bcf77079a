"""FastXML and PfastreXML: forests of linear splits that rank labels."""
