"""The variables of the thread that is being debugged, and the buttons that move it on."""

from workbench.core.debugging import Move
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext

MOVES: tuple[tuple[Move, str, str, str], ...] = (
    ("continue", "Continue", "Ctrl+F11", "Run to this thread's next breakpoint"),
    ("step", "Step", "F11", "Run one line"),
    ("step_into", "Step Into", "Shift+F11", "Run one line, or enter the function that it calls"),
    ("stop", "Stop", "Ctrl+Shift+F11", "End the debugger"),
)
_HINT = "Explain an element that a CUDA kernel wrote, then choose “Debug this thread” to see its variables."
_BREAKPOINTS = "Click left of a line's number for a breakpoint."


class ThreadPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("chip")
        self.buttons = {move: widgets.tool_button(title, f"{tip} ({keys})") for move, title, keys, tip in MOVES}
        for move, button in self.buttons.items():
            button.clicked.connect(lambda _=False, move=move: context.debug_session.move(move))
        self.message = widgets.label(wrap=True)
        self.message.setContentsMargins(10, 2, 10, 4)
        self.variables = widgets.Table("Variable", "Value")
        layout = widgets.column(self.content, widgets.row(*self.buttons.values(), None), self.message, self.variables)
        layout.setStretch(2, 1)
        self.filled_by(context.store, "debug")
        context.store.watch(lambda state: state.debugging, self._render)

    def _render(self, state: State) -> None:
        debugging = state.debugging
        if debugging is None or not debugging.thread.active:
            self.show_hint(debugging.thread.message if debugging else _HINT)
            return
        for button in self.buttons.values():
            button.setEnabled(debugging.can_move)
        self.message.setText(
            "Running…" if debugging.moving else f"{wording.prose(debugging.thread.message)} {_BREAKPOINTS}"
        )
        self.variables.clear()
        for variable in debugging.thread.variables:
            self.variables.add(variable.name, variable.value)
        self.variables.fit_columns()
        self.show_content()
