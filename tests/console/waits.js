// Tests of tasks that hold no worker: external jobs, sensors and callbacks.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "./harness.js";

test("a job shows as text with its link, in the task list, the timeline and the task", async ({ page, spyhop }) => {
  const [jobId, url] = ["<b class=planted>", "https://jobs.example/?a=1&b=2"];
  const start = `printf '%s\\n' 'id=${jobId}' 'url=${url}' >> "$SPYHOP_OUTPUT"`;
  await spyhop.applyWorkflow("exporting", { tasks: { export: { job: { start, check: "exit 75" }, poll: "1h" } } });
  const id = await spyhop.startRun("exporting");
  for (const [query, selector] of [["view=tasks", "#tasks"], ["view=timeline", ".timeline"], ["task=export", "#deferral"]]) {
    await page.goto(`/runs/${id}?${query}`);
    await page.locator(selector, { hasText: "1 poll, next in" }).waitFor();
    const link = page.locator(`${selector} a.job`);
    assert.deepEqual([await link.innerText(), await link.getAttribute("href")], [`job ${jobId} (running)`, url]);
    assert.equal(await page.locator(".planted").count(), 0);
  }
  await spyhop.callApi("POST", `/runs/${id}/commands`, { action: "stop" });
  await page.getByText("may still be running").first().waitFor();
});

test("a task that waits for a callback shows its log, and ends with the callback", async ({ page, spyhop }) => {
  const tokenPath = join(spyhop.directory, "callback-token");
  await spyhop.applyWorkflow("signing", { tasks: { sign: { shell: `echo "$SPYHOP_CALLBACK" > '${tokenPath}'; echo requested`, callback: true } } });
  const id = await spyhop.startRun("signing");
  await page.goto(`/runs/${id}?task=sign`);
  await page.locator("#deferral", { hasText: "waits for a callback" }).waitFor();
  await page.locator("#attempts .state-waiting").waitFor();
  await page.locator(".log", { hasText: "requested" }).waitFor();
  await spyhop.callApi("POST", "/callbacks", { token: readFileSync(tokenPath, "utf8"), outputs: { signer: "alice" } });
  await page.locator("#state .state-succeeded").waitFor();
  await page.locator("#outputs", { hasText: "alice" }).waitFor();
});
