"""Which keys each command has: its own, or those that the user has given it."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence

from workbench.ui.model.state import State, Store

_COMMAND_MODIFIERS = (
    Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier | Qt.KeyboardModifier.MetaModifier
)


def clash(one: QKeySequence, other: QKeySequence) -> bool:
    """Whether two bindings cannot both work: they are the same, or one is how the other begins."""
    no_match = QKeySequence.SequenceMatch.NoMatch
    return one.matches(other) != no_match or other.matches(one) != no_match


def why_unusable(keys: QKeySequence) -> str | None:
    strokes = [keys[number] for number in range(keys.count())]  # type: ignore[index]
    if not strokes or any(stroke.key() == Qt.Key.Key_unknown for stroke in strokes):
        return "it is not a key"
    is_function_key = Qt.Key.Key_F1 <= strokes[0].key() <= Qt.Key.Key_F35
    if not (is_function_key or strokes[0].keyboardModifiers() & _COMMAND_MODIFIERS):
        return "typing needs it; add Ctrl or Alt"
    return None


class Keymap:
    """Keeps the actions' shortcuts in step with `Settings.keys`. A key that the user assigns leaves its old command."""

    def __init__(self, store: Store, actions: Mapping[str, QAction]) -> None:
        self._store, self.actions = store, actions
        self._defaults = {name: action.shortcuts() for name, action in actions.items()}
        self._tips = {name: action.toolTip() for name, action in actions.items()}
        self.errors: list[str] = []  # about entries of the settings that cannot be used
        store.watch(lambda state: state.settings.keys, self._apply)

    def is_changed(self, name: str) -> bool:
        return self.actions[name].shortcuts() != self._defaults[name]

    def holders(self, keys: QKeySequence) -> list[str]:
        """The commands that would lose a binding if `keys` were given to another."""
        return [name for name, action in self.actions.items() if any(clash(keys, own) for own in action.shortcuts())]

    def assign(self, name: str, bindings: Sequence[QKeySequence]) -> None:
        chosen = self._chosen_without(bindings)
        self._store.set_settings(keys={**chosen, name: tuple(keys.toString() for keys in bindings)})

    def reset(self, name: str) -> None:
        chosen = self._chosen_without(self._defaults[name])
        self._store.set_settings(keys={other: texts for other, texts in chosen.items() if other != name})

    def reset_all(self) -> None:
        self._store.set_settings(keys={})

    def _chosen_without(self, taken: Sequence[QKeySequence]) -> dict[str, tuple[str, ...]]:
        return {
            name: tuple(text for text in texts if not any(clash(QKeySequence(text), keys) for keys in taken))
            for name, texts in self._store.state.settings.keys.items()
        }

    def _apply(self, state: State) -> None:
        self.errors = []
        chosen: dict[str, list[QKeySequence]] = {}
        taken: list[QKeySequence] = []
        for name, texts in state.settings.keys.items():
            if name not in self.actions:
                self.errors.append(f"There is no command {name}.")
                continue
            chosen[name] = []
            for text in texts:
                keys = QKeySequence(text)
                if cause := why_unusable(keys) or (any(clash(keys, other) for other in taken) and "it is taken"):
                    self.errors.append(f"{text} cannot be the key of {name}: {cause}.")
                else:
                    chosen[name].append(keys)
                    taken.append(keys)
        for name, action in self.actions.items():
            left = [keys for keys in self._defaults[name] if not any(clash(keys, other) for other in taken)]
            action.setShortcuts(chosen.get(name, left))
            shown = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
            action.setToolTip(f"{self._tips[name]} ({shown})" if shown else self._tips[name])
        rebound = {
            self._defaults[name][0].toString(): action.shortcut().toString()
            for name, action in self.actions.items()
            if self._defaults[name] and self.is_changed(name)
        }
        self._store.update(rebound=rebound)
