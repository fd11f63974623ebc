"""examples/error_term.py."""

from examples import error_term


def test_the_right_terms_pass_and_each_fault_fails_on_round_numbers(capsys):
    error_term.main()
    sections = capsys.readouterr().out.strip().split("\n\n")
    assert len(sections) == 7
    assert all("right on every student" in section for section in sections[:2])
    assert all("w = [1. 1.], x = [1. 2.], y = 0\nwrong" in section for section in sections[2:])
    assert "extra factor of x" in sections[4]
