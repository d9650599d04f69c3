"""The playground in Debian's Chromium."""

import json
import subprocess

import pytest
from daemon import Daemon, real_model
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, daemon, width=1280, height=760, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.driver.get(daemon.url)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def value(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def texts(self, selector):
        nodes = f"document.querySelectorAll({json.dumps(selector)})"
        return self.value(f"[...{nodes}].map((node) => node.textContent)")

    def wait(self, selector, text, index=0):
        def found(_):
            return any(text in each for each in self.texts(selector)[index : index + 1])

        WebDriverWait(self.driver, 60, 0.05).until(found, f"no {text!r} in {selector}")

    def fill(self, selector, text):
        self.find(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, text)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(20):
            self.press(Keys.TAB)
            if self.driver.switch_to.active_element == self.find(selector):
                return
        pytest.fail(f"Tab never reaches {selector}")


@pytest.fixture(scope="module")
def page():
    options = webdriver.ChromeOptions()
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")  # which cannot start as root
    options.add_argument("--no-proxy-server")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as driver:
        yield Page(driver)


@pytest.fixture(scope="module")
def daemon():
    started = Daemon(model=real_model())
    yield started
    started.stop()


@pytest.fixture
def ready(page, daemon):
    page.open(daemon)
    page.wait(".verdict", "Buys chunk size")
    WebDriverWait(page.driver, 60, 0.05).until(
        lambda _: page.value("document.querySelector('.budget').value")
    )
    yield page
    # Refusals are logged as network errors. Script errors and breaches of the policy are not.
    assert [line for line in page.driver.get_log("browser") if line["source"] != "network"] == []


def test_it_loads_nothing_from_elsewhere(ready, daemon):
    urls = ready.value("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert set(urls) == {daemon.url + "/info", daemon.url + "/estimate"}


def test_the_keyboard_alone_moves_the_budget_and_sends(ready, daemon):
    sizes = daemon.get("/info").json()["chunk_sizes"]
    assert ready.texts("tbody th") == [str(size) for size in sizes]
    ready.tab_to(".slider")
    ready.press(Keys.HOME)
    ready.wait(".verdict", "Too short")
    ready.find(".slider").send_keys(Keys.CONTROL, Keys.ENTER)
    ready.wait(".outcome", "Refused")
    ready.press(Keys.END)
    ready.wait(".verdict", "Buys chunk size 1, the exact model")
    ready.tab_to("#send")
    ready.press(Keys.ENTER)
    ready.wait(".outcome", "Complete")
    assert "lantern" in ready.texts(".output")[0]
    assert ready.find(".timeline .decode").size["width"] > 0


def test_two_budgets_side_by_side(ready):
    ready.find("#compare").click()
    ready.fill("#prompt", "Name a colour.")
    ready.fill(".lane:first-child .budget", "60000")
    ready.fill(".lane:last-child .budget", "30000")
    ready.wait(".verdict", "Buys chunk size", index=1)
    ready.find("#send").click()
    ready.wait("#send", "Send")
    left, right = ready.driver.find_elements("css selector", ".lane")
    assert left.rect["y"] == right.rect["y"] and left.rect["x"] < right.rect["x"]
    assert all(text.startswith("Complete") for text in ready.texts(".outcome"))
    assert len(set(ready.texts(".output"))) == 1
    assert ready.texts(".legend div:last-child dd") == ["60.0 s", "30.0 s"]


def test_output_stays_text_and_a_chat_goes_on(ready):
    markup = "<b>bold</b> " * 6
    ready.fill("#prompt", markup)
    ready.fill(".budget", "")
    ready.fill("#limit", "12")
    ready.find("#send").click()
    ready.wait(".outcome", "Complete")
    ready.find(".follow").click()
    assert ready.texts("#history li") == [markup, ready.texts(".output")[0]]

    ready.find("[value=text] + span").click()
    ready.fill("#prompt", markup + "<b>")
    ready.find("#send").click()
    ready.wait(".output", "bold</b> <b>")
    assert ready.texts(".output *, #history li *") == []


def test_the_curl_command_gives_the_same_reply(ready):
    ready.fill("#prompt", 'It\'s "$HOME", `date` and \\n.\nJSON\nSay so.')
    ready.fill(".budget", "")
    ready.fill("#limit", "8")
    ready.find("#send").click()
    ready.wait(".outcome", "Complete")
    ready.find(".copy").click()
    command = ready.value("document.querySelector('.curl').value")
    stream = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True)
    events = [json.loads(line[5:]) for line in stream.stdout.split("\n") if line[:7] == "data: {"]
    pieces = [choice["delta"]["content"] for event in events for choice in event["choices"]]
    assert "".join(pieces) == ready.texts(".output")[0] != ""


def test_a_dark_phone(page, daemon):
    page.open(daemon, width=360, scheme="dark")
    page.wait(".verdict", "Buys")
    page.find("#compare").click()
    page.wait(".verdict", "Buys", index=1)
    assert page.value("document.documentElement.scrollWidth") == 360
    assert page.value("getComputedStyle(document.body).backgroundColor") == "rgb(16, 16, 21)"


def test_it_asks_for_the_key(page, tmp_path):
    (tmp_path / "key").write_text("open-sesame")
    locked = Daemon("--api-key-file", tmp_path / "key")
    try:
        page.open(locked)
        WebDriverWait(page.driver, 60, 0.05).until(lambda _: page.find("#key").is_displayed())
        page.press("wrong", Keys.ENTER)
        page.wait("#login-error", "refused")
        page.fill("#key", "open-sesame" + Keys.ENTER)
        page.wait(".verdict", "Buys chunk size")
        page.find(".copy").click()
        command = page.value("document.querySelector('.curl').value")
        assert "$CATD_API_KEY" in command and "open-sesame" not in command
    finally:
        locked.stop()
