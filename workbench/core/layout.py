"""Where a request's files lie in the user's project, so that a worker can lay them out and import them alike."""

from workbench.core.record import Record


class Place(Record):
    """Where the candidate or the problem lies. Paths are relative, with "/"."""

    folder: str = "."  # from the highest folder that holds one of its files
    name: str = ""  # the file's own name; "" for a problem that is a folder
    package: str = ""  # what its relative imports start from, such as "mylib.ops"
    # From `folder`: where its modules are looked for, ahead of installed ones. `folder` itself is always tried last.
    roots: tuple[str, ...] = (".",)
    withheld: tuple[str, ...] = ()  # files that its code names, but that may hold secrets and so were not sent


class Layout(Record):
    candidate: Place = Place()
    problem: Place = Place()
    # The two use some of the same files, so both folders are given from the same top.
    shared: bool = False
