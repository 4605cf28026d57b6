"""The Backward switch, from the note that offers it to a gradient's heatmap and the two passes' bars."""

CANDIDATE = """import torch


class Relu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clamp(min=0)

    @staticmethod
    def backward(context, upstream):
        return upstream * (context.saved_tensors[0] > 1)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return Relu.apply(x)
"""


def test_the_banner_offers_the_backward_check_which_shows_the_wrong_gradient(live):
    window = live.window
    live.open_relu()
    live.edit(live.editor.text(), CANDIDATE)
    live.run("check", "ok")
    assert window.banner.headline.text() == "Passed, forward only"

    live.click(window.banner.backward_button)
    assert live.finish().status == "incorrect"
    assert window.toolbar.backward.isChecked() and not window.banner.backward_button.isVisible()
    assert window.panels.heatmap.outputs.currentText() == "✗ gradient of x"

    live.edit("> 1", "> 0")
    live.run("bench", "ok")
    rows = window.panels.timings.figure.bars.opts["y"]
    assert len(rows) == 4  # the candidate and eager, forward and backward


def test_the_switch_is_each_problems_own_and_survives_a_restart(open_window):
    first = open_window()
    first.window.files.open_starter("cvae_loss")
    first.click(first.window.toolbar.backward)
    first.command("new")
    assert "With Backward on" in first.buffer.notices.text("start")
    first.window.files.open_starter("deconv3d_softmax")
    assert not first.window.toolbar.backward.isChecked()
    first.window.close()

    app = open_window()
    app.window.files.open_starter("cvae_loss")
    assert app.window.toolbar.backward.isChecked()
