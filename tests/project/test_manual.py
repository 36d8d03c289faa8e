"""The manual holds together: its links lead somewhere, each page can be found, and it quotes cordon's real messages."""

import re

from support.runner import REPOSITORY

DOCS = sorted(REPOSITORY.glob("docs/**/*.md"))
PAGES = [*REPOSITORY.glob("*.md"), *DOCS]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_of(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(REPOSITORY)}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(REPOSITORY / "README.md")}
    assert [page.name for page in DOCS if page not in listed] == []


def test_no_example_is_indented_where_the_test_of_examples_would_miss_it():
    assert [page.name for page in PAGES if re.search(r"\n\n {4}\S|\n +```", prose_of(page))] == []


def test_each_symptom_is_in_the_words_of_the_source():
    source = "".join(path.read_text() for folder in ["src", "proxy"] for path in (REPOSITORY / folder).rglob("*.[ch]"))
    source = re.sub(r'"\s+"', "", source)
    symptoms = re.findall(r"^\| (.*?) \|", (REPOSITORY / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    messages = re.findall(r"`([^`]+)`", "".join(symptoms))
    patterns = {message: ".*".join(map(re.escape, message.split("…"))) for message in messages}
    assert patterns and [message for message, pattern in patterns.items() if not re.search(pattern, source)] == []
