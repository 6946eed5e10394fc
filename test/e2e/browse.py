"""Opens a page in Firefox, saves a picture beside it, and prints what the browser made of it.

It runs in browser-environment.yml.
"""

import json
import os
import sys
from pathlib import Path

from selenium import webdriver

SURVEY = """
for (const each of document.querySelectorAll("details")) each.open = true;
const all = (selector, from = document) => [...from.querySelectorAll(selector)];
const isInside = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1
    && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
return {
  text: document.body.innerText,
  tags: [...new Set(all("*").map(each => each.localName))],
  bold: all("b").map(each => each.textContent),
  links: all("[src], [href]").length + performance.getEntriesByType("resource").length,
  scrollsSideways: document.documentElement.scrollWidth > document.documentElement.clientWidth,
  charts: all("figure").map(figure => ({
    caption: figure.querySelector("figcaption").textContent,
    lengths: all(".curve, .bars", figure).map(each => each.getTotalLength()),
    fits: all(".curve, .bars, text", figure).every(each => isInside(
        each.getBoundingClientRect(), figure.getBoundingClientRect())),
  })),
};
"""


def survey(page, width):
    programs = Path(sys.executable).parent
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs / "FirefoxApp" / "firefox")
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    # This Firefox is Mozilla's own build, which looks for GTK in the system's folders.
    variables = {**os.environ, "LD_LIBRARY_PATH": str(programs.parent / "lib")}
    service = webdriver.FirefoxService(executable_path=str(programs / "geckodriver"), env=variables)
    with webdriver.Firefox(options=options, service=service) as browser:
        browser.set_window_size(width, 900)
        browser.get(page.as_uri())
        browser.get_full_page_screenshot_as_file(str(page.with_suffix(f".{width}.png")))
        return browser.execute_script(SURVEY)


if __name__ == "__main__":
    print(json.dumps(survey(Path(sys.argv[1]).resolve(), int(sys.argv[2]))))
