from workbench.ui.editor.servers import clangd_answers


def test_only_names_are_suggested_with_the_private_ones_last():
    items = [
        {"insertText": "_hidden", "sortText": "1", "detail": "int"},
        {"label": "an item with nothing to insert"},
        {"insertText": "operator+", "sortText": "2"},
        {"insertText": "size", "sortText": "3", "detail": "int64_t"},
    ]
    found = clangd_answers.completions({"items": items, "isIncomplete": True}, after_member_access=True)
    assert (list(found.types.items()), found.complete) == ([("size", "int64_t"), ("_hidden", "int")], False)
