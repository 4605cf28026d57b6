"""PTX and SASS, linked to the source line by line in both directions."""

from functools import cached_property

from workbench.core.performance import Listing
from workbench.core.profile import KernelProfile
from workbench.parsers import sass
from workbench.ui import widgets
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.find_bar import FindBar
from workbench.ui.model import marks, wording
from workbench.ui.model.state import CANDIDATE, RunResult, State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext


def _title(listing: Listing) -> str:
    return f"{listing.language.upper()} for {listing.arch}"


def _profile_of_same_files(state: State, shown: RunResult) -> KernelProfile | None:
    run = state.results.profile
    return run.result.profile if run and marks.texts_of(run.request) == marks.texts_of(shown.request) else None


def _with_profile(listings: tuple[Listing, ...], profile: KernelProfile | None) -> tuple[Listing, ...]:
    """The profile's listing has the counts, so it takes the place of the plain one."""
    if profile is None or (counted := profile.listing) is None:
        return listings
    return (*(one for one in listings if (one.kernel, _title(one)) != (counted.kernel, _title(counted))), counted)


def _shares(listing: Listing, profile: KernelProfile | None) -> dict[int, float]:
    """By row. Samples are taken of SASS, so in PTX the first row that a line gives has the whole line's share."""
    if profile is None or listing.kernel != profile.kernel:
        return {}
    if listing.language == "sass":
        total = sum(line.samples or 0 for line in listing.lines)
        return {row: line.samples / total for row, line in enumerate(listing.lines) if line.samples}
    first_rows = {(line.file, line.line): row for row, line in reversed(list(enumerate(listing.lines)))}
    places = (((cost.file, cost.line), cost.own_share) for cost in profile.lines)
    return {first_rows[place]: share for place, share in places if share and place in first_rows}


def _mix_text(listing: Listing) -> str:
    if listing.language not in ("sass", "ptx"):
        return ""
    mix = sass.instruction_mix(listing)
    total = sum(count for _, count in mix)
    executed = any(line.executed for line in listing.lines)
    shares = ", ".join(f"{kind} {count / total:.0%}" for kind, count in mix if count >= total / 200)
    return f"As executed: {shares}" if executed else f"{wording.counted(total, 'instruction')}: {shares}"


class AssemblyPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("chip")
        store = context.store
        self._store, self._navigator = store, context.navigator
        self._run: RunResult | None = None
        self.listing: Listing | None = None
        self._followed_row = 0
        self.add_hint_button("Show Assembly", lambda: context.run("assembly"))
        self.kernel, self.language = widgets.combo("Kernel"), widgets.combo("Language")
        self.kernel.setSizeAdjustPolicy(self.kernel.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.caption = Caption()
        top = widgets.row(self.kernel, self.language)
        top.setStretch(0, 1)
        self.mix = widgets.ElidedLabel(muted=True)
        self.mix.setContentsMargins(10, 0, 10, 4)
        self._layout = widgets.column(self.content, self.caption, top, self.mix)
        self._listings: tuple[Listing, ...] = ()
        self._profile: KernelProfile | None = None
        for box in (self.kernel, self.language):
            box.activated.connect(self._choose)
        self.filled_by(store, "assembly")
        store.watch(
            lambda state: (
                state.results.assembly,
                state.results.profile,
                state.theme,
                state.settings.font_size,
                state.settings.font_family,
            ),
            self._render,
        )
        store.watch(lambda state: (state.shown(state.results.assembly), state.caret), self._follow_source)

    @cached_property
    def view(self) -> CodeEditor:
        self._layout.addWidget(view := CodeEditor(cuda_file=True), 1)
        view.setAccessibleName("Assembly")
        view.caret_moved.connect(self._follow_listing)
        return view

    @cached_property
    def find_bar(self) -> FindBar:
        view = self.view
        self._layout.addWidget(bar := FindBar(lambda: view if self.listing else None))
        return bar

    def _render(self, state: State) -> None:
        self._run = run = state.results.assembly
        if run is None:
            self.listing = None
            self.show_hint("Show Assembly (Shift+F7) puts each kernel's PTX and SASS here. It needs no GPU.")
            return
        self.view.set_look(state.theme, state.settings.font_size - 1, wrap=False, margins=False)
        previous, self._profile = self._profile, _profile_of_same_files(state, run)
        self._listings = _with_profile(run.result.listings, self._profile)
        kernels = dict.fromkeys(listing.kernel for listing in self._listings)
        widgets.fill(self.kernel, [(name, name) for name in kernels], self.kernel.currentData())
        if self._profile and self._profile is not previous and (profiled := self._profile.listing):
            self.kernel.setCurrentIndex(self.kernel.findData(profiled.kernel))
            widgets.fill(self.language, [(_title(profiled), _title(profiled))], None)
        self._choose()
        self.show_content()

    def _choose(self, *_: object, follow: bool = True) -> None:
        own = [one for one in self._listings if one.kernel == self.kernel.currentData()]
        titles = [_title(listing) for listing in own]
        widgets.fill(self.language, [(title, title) for title in titles], self.language.currentData())
        self.listing, self._followed_row = own[self.language.currentIndex()], 0
        rows = (f"{line.line or '':>4}   {line.text.expandtabs(4)}" for line in self.listing.lines)
        self.view.load("\n".join(rows), read_only=True)
        self.view.cost_margin.show(_shares(self.listing, self._profile), self._store.state.theme)
        self.mix.setText(_mix_text(self.listing))
        if follow:
            self._highlight(self._store.state)

    def _rows_for_caret(self, state: State, listing: Listing) -> list[int]:
        if not (self._run and state.caret and state.candidate):
            return []
        (file, line), request = state.caret, self._run.request
        judged = marks.texts_of(request).get(file, "")
        place = (
            request.candidate.name if file == CANDIDATE else file,
            marks.line_map(state.candidate.texts.get(file, judged), judged)(line),
        )
        return [row for row, one in enumerate(listing.lines) if one.line and (one.file, one.line) == place]

    def _follow_source(self, state: State) -> None:
        if not (self._run and self.listing):
            return
        if self.isVisible() and not self._rows_for_caret(state, self.listing):
            same_language = (one for one in self._listings if one.language == self.listing.language)
            if other := next((one for one in same_language if self._rows_for_caret(state, one)), None):
                self.kernel.setCurrentIndex(self.kernel.findData(other.kernel))
                self._choose(follow=False)
        self._highlight(state)

    def _highlight(self, state: State) -> None:
        assert self._run and self.listing
        rows = self._rows_for_caret(state, self.listing)
        self.view.highlight_lines(rows)
        if rows and self._followed_row not in rows:
            self.view.scroll_to(max(rows[0] - 3, 0))
        text = "Move the caret in the source or here to see what belongs to what."
        if not self._run.result.listings:
            text = "The profiled kernel. Show Assembly (Shift+F7) adds its PTX and the other kernels."
        if rows and state.caret:
            text = f"Line {state.caret[1]} gives {len(rows):,} of the {len(self.listing.lines):,} lines here."
        self.caption.show_text(state, self._run, text)

    def _follow_listing(self) -> None:
        row = self.view.line_at(self.view.caret())
        if self._run and self.listing and row != self._followed_row and row < len(self.listing.lines):
            self._followed_row, line = row, self.listing.lines[row]
            if line.file and line.line:
                self._navigator.show_line_of_run(self._run.request, line.file, line.line)
