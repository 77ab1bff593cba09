"""Checks on findings that hold whatever their wording."""

import re


def text_of(finding):
    return "\n".join(finding[part] for part in ("message", "cause", "evidence", "fix"))


def mentions(text, value):
    """Whether `text` has `value`, or one of the forms in "this|that". A number must not be part of a longer one."""
    for form in value.split("|"):
        if re.fullmatch(r"0x[0-9a-f]+", form):
            pattern = rf"\b0x0*{form[2:]}\b"
        elif re.fullmatch(r"[\d.]+", form):
            pattern = rf"(?<![\w.#]){re.escape(form)}(?!\.?\d|x)"
        else:
            pattern = re.escape(form)
        if re.search(pattern, text):
            return True
    return False


def assert_mentions(text, *values):
    missing = [value for value in values if not mentions(text, value)]
    assert not missing, f"{missing} not in:\n{text}"


def problems(findings):
    """The errors and warnings."""
    return [finding for finding in findings if finding["severity"] != "note"]


def assert_first(findings, rule, *values, severity="error"):
    """The first finding is of `rule`, which may be "this|that", has that severity and states `values`."""
    assert findings, "no finding"
    first = findings[0]
    assert first["rule"] in rule.split("|"), findings
    assert first["severity"] == severity, first
    assert first["message"] and first["fix"], first
    assert_mentions(text_of(first), *values)
    return first
