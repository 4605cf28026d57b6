"""An output's axes take the problem's names, and none where a name would be a guess."""

import pytest

from workbench.ui.model.axis_names import axis_names


def problem(sizes, forward, inputs):
    return f"{sizes}\ndef forward(x, y):\n    return {forward}\ndef get_inputs():\n    return [{inputs}]\n"


MATMUL = "torch.rand(M, K), torch.rand((K, P))"


@pytest.mark.parametrize(
    ("text", "inputs", "output", "names"),
    [
        (problem("", "F.conv2d(x)", "torch.rand(2, 3, 9, 9)"), [(2, 3, 9, 9)], (2, 8, 7, 7), "N C H W"),
        (problem("", "nn.ConvTranspose3d()(x)", "x"), [(2, 3, 4, 4, 4)], (2, 8, 7, 7, 7), "N C D H W"),
        (problem("", "F.conv2d(x).permute(0, 2, 3, 1)", "x"), [(2, 3, 9, 9)], (2, 7, 7, 8), "- - - -"),
        (problem("M, K, P = 2, 3, 4", "x @ y", MATMUL), [(2, 3), (3, 4)], (2, 4), "M P"),
        (problem("M, K, P = 4, 4, 4", "x @ y", MATMUL), [(4, 4), (4, 4)], (4, 4), "- -"),
        (problem("R, S = 4, 4", "x.relu()", "torch.rand(R, S)"), [(4, 4)], (4, 4), "R S"),
        (problem("R, S = 4, 4", "x.T", "torch.rand(R, S)"), [(4, 4)], (4, 4), "- -"),
        (problem("R, S = 4, 5", "x.T", "torch.rand(R, S)"), [(4, 5)], (5, 4), "S R"),
        (problem("B, IN, OUT = 2, 8, 8", "linear(x)", "torch.rand(B, IN)"), [(2, 8)], (2, 8), "B -"),
        (problem("", "x", "torch.rand(*shape)"), [(2, 8)], (2, 8), "- -"),
        ("def (", [(2,)], (2,), "-"),
    ],
)
def test_axis_names(text, inputs, output, names):
    assert " ".join(name or "-" for name in axis_names(text, tuple(inputs), output)) == names
