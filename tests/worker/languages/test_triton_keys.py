import pytest


@pytest.mark.recent_triton
def test_a_grid_is_known_by_its_code_and_not_by_its_address_or_line():
    from workbench.worker.languages.triton.keys import described

    first, moved, edited = (
        eval(text)
        for text in (
            "lambda meta: tuple(n // meta['BLOCK'] for n in (64,))",
            "\n\nlambda meta: tuple(n // meta['BLOCK'] for n in (64,))",
            "lambda meta: tuple(n // meta['WIDTH'] for n in (64,))",
        )
    )
    assert described(first) == described(moved) != described(edited)
