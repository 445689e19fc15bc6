"""A call's data once it is checked: designs, problems, row groups, folds and families."""
