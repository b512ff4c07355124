// Tests of behaviour that all pages share.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildLayeredWorkflow, openPage, startSpyhop, test } from "./harness.js";

/** Counts the page's requests while a minute passes on its clock. */
async function countRequestsPerMinute(page) {
  await page.evaluate(() => {
    window.originalFetch ??= window.fetch.bind(window);
    window.requests = 0;
    window.fetch = (...args) => (window.requests++, window.originalFetch(...args));
  });
  for (let step = 0; step < 6; step++) {
    await page.clock.fastForward(10_000);
    await page.waitForTimeout(50);
  }
  return page.evaluate(() => window.requests);
}

// A headless browser never hides a tab by itself.
const setTabHidden = (page, hidden) =>
  page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, hidden);

test("polling stops in a hidden tab, and once a run has ended", async ({ page, spyhop }) => {
  await spyhop.applyWorkflow("watched", { tasks: { nap: { shell: "echo asleep; sleep 600" } } });
  const id = await spyhop.startRun("watched");
  await page.goto(`/runs/${id}?task=nap`);
  await page.getByRole("log").getByText("asleep").waitFor();
  await page.clock.install();
  await page.reload();
  assert.ok((await countRequestsPerMinute(page)) > 0);
  await setTabHidden(page, true);
  assert.equal(await countRequestsPerMinute(page), 0);
  await spyhop.callApi("POST", `/runs/${id}/commands`, { action: "stop" });
  await spyhop.waitForRunState(id, "stopped");
  await setTabHidden(page, false);
  await page.locator("#state .state-stopped").waitFor();
  await page.locator('.log[data-note=""]').waitFor();
  assert.equal(await countRequestsPerMinute(page), 0);
});

test("a refresh keeps scroll, focus, selection and typed text", async ({ page, spyhop }) => {
  const releaseFile = join(spyhop.directory, "refresh");
  const { tasks } = buildLayeredWorkflow(3, 20, undefined, { shell: "true", needs: ["gate"] });
  await spyhop.applyWorkflow("kept", { tasks: { gate: { approval: { message: "Go?" } }, slow: { shell: `until [ -e '${releaseFile}' ]; do sleep 0.05; done` }, ...tasks } });
  const id = await spyhop.startRun("kept");
  await page.goto(`/runs/${id}`);
  await page.getByLabel("Comment").fill("half a thought");
  const readInputState = () => [document.querySelector(".canvas").scrollTop, document.activeElement.value, document.activeElement.selectionStart, document.activeElement.selectionEnd];
  await page.evaluate(() => {
    document.querySelector(".canvas").scrollTop = 77;
    document.activeElement.setSelectionRange(2, 6);
  });
  writeFileSync(releaseFile, "");
  await page.locator('.node.state-succeeded[data-name="slow"]').waitFor();
  assert.deepEqual(await page.evaluate(readInputState), [77, "half a thought", 2, 6]);

  await page.locator("#facts code").first().selectText();
  await spyhop.callApi("POST", `/runs/${id}/commands`, { action: "stop" });
  await page.locator("#state .state-stopped").waitFor();
  assert.equal(await page.evaluate(() => getSelection().toString()), id);
});

test("the keyboard reaches a run by its id, and a task through the grid", async ({ page, spyhop }) => {
  await spyhop.applyWorkflow("typed", { tasks: { one: { shell: "true" }, two: { needs: ["one"], shell: "true" } } });
  await spyhop.applyWorkflow("retyped", { tasks: { one: { shell: "true" } } });
  const older = await spyhop.startRun("typed", { time: "2025-01-01" }, "succeeded");
  await spyhop.startRun("typed", { time: "2025-01-02" }, "succeeded");
  for (const [text, path] of [[older.slice(0, 6), `/runs/${older}`], ["typed", "/workflows/typed"]]) {
    await page.keyboard.press("/");
    await page.keyboard.type(`${text}\n`);
    await page.waitForURL(path);
  }
  await page.getByLabel("Filter tasks").focus();
  for (const key of ["Tab", "ArrowLeft", "ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.waitForURL(`/runs/${older}?task=two`);
  await page.getByRole("link", { name: "Timeline" }).press("Enter");
  await page.locator(".timeline").waitFor();
  await page.goBack();
  await page.locator(".graph").waitFor();
});

test("a large graph opens at its failure, and can be zoomed and dragged", async ({ page, spyhop }) => {
  await spyhop.applyWorkflow("wide", buildLayeredWorkflow(12, 2, "step_10_1"));
  await page.goto(`/runs/${await spyhop.startRun("wide", {}, "failed")}`);
  const canvasBounds = await page.locator(".canvas").boundingBox();
  const isInsideCanvas = ({ x, y, width, height }) => x >= canvasBounds.x && y >= canvasBounds.y && x + width <= canvasBounds.x + canvasBounds.width && y + height <= canvasBounds.y + canvasBounds.height;
  const getBounds = (selector) => page.locator(selector).boundingBox();
  assert.ok(isInsideCanvas(await getBounds(".node.state-failed")) && !isInsideCanvas(await getBounds(".graph")));

  const before = await getBounds(".node.state-failed");
  await page.mouse.move(before.x - 15, before.y);
  await page.mouse.down();
  await page.mouse.move(before.x + 25, before.y);
  await page.mouse.up();
  assert.equal(Math.round((await getBounds(".node.state-failed")).x - before.x), 40);
  await page.getByRole("button", { name: "Fit" }).click();
  assert.ok(isInsideCanvas(await getBounds(".graph")));
});

test("each state has a distinct shape", async ({ page }) => {
  const states = ["pending", "waiting", "queued", "running", "paused", "succeeded", "failed", "upstream_failed", "skipped", "stopped"];
  const shapes = await page.evaluate((all) => {
    const marks = all.map((state) => document.body.appendChild(Object.assign(document.createElement("span"), { className: `mark state-${state}` })));
    return marks.map((mark) => getComputedStyle(mark, "::before").maskImage);
  }, states);
  assert.equal(new Set(shapes.filter((shape) => shape.startsWith("url("))).size, states.length);
});

test("the theme follows the system until it is chosen", async ({ page }) => {
  const getBackgroundColor = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await getBackgroundColor();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await getBackgroundColor(), light);
  await page.getByRole("button", { name: /light and dark/ }).click();
  await page.reload();
  assert.equal(await getBackgroundColor(), light);
});

test("empty pages, invalid URLs and an unreachable server show a hint", async ({ browser }) => {
  const spyhop = await startSpyhop();
  const { page } = await openPage(browser, spyhop);
  try {
    for (const [path, status, expectedText] of [
      ["/runs", 200, /spyhop start/],
      ["/workflows/hello", 200, /start one/i],
      ["/backfills", 200, /choose Backfill/],
      ["/pools", 200, /Add one/],
      ["/workers", 200, /embedded/],
      ["/runs/zzzzzzzz", 404, /zzzzzzzz/],
      ["/workflows/helo", 404, /helo/],
      ["/runs?state=green", 400, /succeeded/],
      ["/nowhere", 404, /Check the address/],
      ["/", 200, /All is well/],
    ]) {
      assert.equal((await page.goto(path)).status(), status, path);
      assert.match(await page.locator("main").innerText(), expectedText);
    }
  } finally {
    await spyhop.stop();
  }
  await setTabHidden(page, false);
  await page.locator("#offline-banner", { hasText: "does not answer" }).waitFor();
  await page.context().close();
});
