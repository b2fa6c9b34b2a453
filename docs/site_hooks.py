"""Makes the API reference's pages from what the package exports, one for each of its folders."""

import inspect
import re
from collections import defaultdict

import griffe
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

import keras_metrics_ext as kme


class FencedExamples(griffe.Extension):
    """Markdown would take a docstring's `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^>>>.*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
            obj.docstring.value = example.sub("```pycon\n\\g<0>\n```", obj.docstring.value)


def _page_of(item):
    folder = getattr(item, "metric_class", item).__module__.split(".")[1]
    return "building blocks" if folder in ("core", "inputs", "state", "wrappers") else folder


def on_files(files, config):
    pages = defaultdict(list)
    for name in kme.__all__:
        item = getattr(kme, name)
        if not hasattr(item, "metric_class"):
            functions = (n for n in kme.__all__ if getattr(vars(kme)[n], "metric_class", 0) is item)
            spellings = ", ".join(f"`{function}`" for function in functions)
            # An empty list of members would show all of them.
            shown = _methods(item) or "false"
            options = f"{{members: {shown}, inherited_members: {shown}}}"
            if item is kme.MetricFunction:  # A protocol's constructor is the standard library's.
                options = "{members: false, merge_init_into_class: false}"
            entry = f"::: {item.__module__}.{name}\n    options: {options}\n"
            pages[_page_of(item)].append(
                entry + f"\n`{name}` as a function: {spellings}.\n" * bool(spellings)
            )
    for title, entries in pages.items():
        content = f"# {title.capitalize()}\n\n" + "\n".join(entries)
        files.append(File.generated(config, f"{title.replace(' ', '-')}.md", content=content))
    return files


def on_page_content(html, page, **_):
    if private := re.findall(r'<h\d id="[\w.]+\.(_\w+)"', html):
        raise PluginError(f"{page.file.src_uri} shows private members, such as {private[0]}.")


def _methods(item):
    """Those that users call, beyond Keras's own."""
    if item is kme.SumMetric:
        return ["terms", "formula"]
    if item is kme.InputWrapper:
        return ["prepare"]
    if item is kme.Table:
        return ["to_frame", "to_dict", "to_markdown", "to_latex"]
    if item is kme.Comparison:
        return ["outcome", "parts", "replicates", "verdict"]
    if item is kme.Metric:
        return ["update_state", "result", "reset_state", "merge_state", "build"]
    return [
        n for n in ("curve", "matrix", "threshold") if inspect.isfunction(getattr(item, n, None))
    ]
