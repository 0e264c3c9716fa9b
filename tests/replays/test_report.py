import json

import gymnasium as gym
import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait
from typer.testing import CliRunner

from playgym import replays
from playgym.cli import app
from playgym.replays import audit, report
from playgym.wrappers import RecordEpisodes
from tests.support.recording_helpers import CounterEnv, create_image, record_episode

HTML_TEXT = "</script><img src=x onerror='document.title=1'><!-- 你好 {digest}"
READ_VIDEO_PIXEL_JS = """
    const video = document.querySelector("video");
    if (video.seeking || video.readyState < 2) return null;
    const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
    context.drawImage(video, 0, 0);
    return [...context.getImageData(20, 20, 1, 1).data].slice(0, 3);
"""


def get_text(browser, name):
    return browser.find_element("id", name).text


def wait_for_step(browser, step):
    """Wait until both the details panel and the video frame display `step`."""
    assert get_text(browser, "position").startswith(f"Step {step} of")

    def is_frame_displayed(_):
        colour = browser.execute_script(READ_VIDEO_PIXEL_JS)
        return colour and np.abs(np.subtract(colour, create_image(step)[0, 0])).max() < 11

    WebDriverWait(browser, 10, 0.02).until(is_frame_displayed)


@pytest.fixture
def page(browser, tmp_path):
    record_episode(CounterEnv(), tmp_path, 30)
    env = CounterEnv(
        90, make_info=lambda n: {"readings": {"hp": None if n == 58 else n / 2, HTML_TEXT: "x"}}
    )
    with RecordEpisodes(env, tmp_path) as env:
        env.reset(seed=2**62 + 1)
        for step in range(90):
            if step == 50:
                env.note("goal", goal=HTML_TEXT)
                env.note("model_call", prompt=HTML_TEXT, cost=0.25)
            env.note("decision", reason=f"because of {step}")
            env.step(step % 3)
    record_episode(gym.make("CartPole-v1"), tmp_path, 4, lambda _: 0)
    result = audit(tmp_path, [lambda episode: [(57, HTML_TEXT)] * (len(episode) == 90)])
    replays.write_report(result, tmp_path / "报告.html")
    browser.get((tmp_path / "报告.html").as_uri())
    return browser


def test_finding_seeks_to_its_frame_and_text_is_escaped(page):
    assert get_text(page, "summary") == "3 episodes, 124 steps, 1 finding"
    wait_for_step(page, 0)
    assert HTML_TEXT in get_text(page, "finding-list")
    page.find_element("css selector", "#finding-list button").click()
    wait_for_step(page, 57)
    assert get_text(page, "decision").split("\n")[:8] == [
        *("goal", HTML_TEXT, "action", "noop", "reason", "because of 57", "reward", "58")
    ]
    assert "hp\n28.5" in get_text(page, "readings") and "cost 0.25" in get_text(page, "event-title")
    assert str(2**62 + 1) in get_text(page, "episode")
    lanes = [label.text for label in page.find_elements("css selector", "#lanes label")]
    assert lanes == ["findings", "events", "goals", "actions", "reward", "score", "hp", HTML_TEXT]
    ActionChains(page).send_keys(Keys.ARROW_RIGHT).perform()
    wait_for_step(page, 58)
    assert "hp\nunreadable" in get_text(page, "readings")
    assert page.title == "playgym audit"


def test_scrubber_timeline_and_playback_change_the_step(page):
    page.find_element("id", "scrubber").send_keys(Keys.END)
    wait_for_step(page, 30)
    page.find_element("css selector", "canvas").click()
    wait_for_step(page, 15)
    page.find_element("id", "play").click()
    WebDriverWait(page, 20).until(lambda _: get_text(page, "position").startswith("Step 30"))
    Select(page.find_element("id", "episode")).select_by_index(2)
    assert get_text(page, "no-video") and get_text(page, "position").startswith("Step 0 of 4")


def test_truncated_report_prioritizes_findings_and_states_limit(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_STEPS", 25)
    for steps in (20, 20, 10):
        record_episode(CounterEnv(), tmp_path, steps)
    result = audit(tmp_path, [lambda episode: [(3, "here")] * (len(episode) == 10)])
    replays.write_report(result, tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())
    assert get_text(browser, "summary").endswith("is limited to 2 episodes, 25 steps, 1 finding.")


def test_unreadable_episode_is_listed_as_finding(browser, tmp_path):
    record_episode(CounterEnv(), tmp_path, 5)
    (tmp_path / "0.episode").symlink_to("nowhere")
    replays.write_report(audit(tmp_path), tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())
    assert "Cannot read" in get_text(browser, "finding-list") and get_text(browser, "no-video")
    Select(browser.find_element("id", "episode")).select_by_index(1)
    wait_for_step(browser, 0)


def test_video_size_is_bounded_by_max_video_bytes(tmp_path, monkeypatch):
    result, page = audit(record_episode(CounterEnv(), tmp_path, 100)), tmp_path / "report.html"
    replays.write_report(result, page)
    assert page.stat().st_size > 500_000
    monkeypatch.setattr(report, "MAX_VIDEO_BYTES", 150_000)
    replays.write_report(result, page)
    assert page.stat().st_size < 260_000  # base64 adds a third


def test_demo_writes_report(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(CliRunner().invoke(app, ["demo", "--json"]).stdout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["arena.html", "arena.mp4"]
    browser.get((tmp_path / result["report"]).as_uri())
    steps = result["episodes"][0]["steps"]
    assert get_text(browser, "summary") == f"1 episode, {steps:,} steps, 0 findings"
    browser.find_element("css selector", "canvas").click()
    assert "reason" in get_text(browser, "decision")
    assert WebDriverWait(browser, 10).until(lambda _: browser.execute_script(READ_VIDEO_PIXEL_JS))
