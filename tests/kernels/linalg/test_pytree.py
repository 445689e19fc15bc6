import jax

from screening_kernels.marginal.finishes import Bracket, Table


def test_classes_of_one_shape_are_told_apart():
    assert jax.tree.structure(Table(1)) != jax.tree.structure(Bracket(1))
