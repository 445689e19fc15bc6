"""`screen` among relatives: mixed models, in which a kinship makes the rows correlated."""
