// Measures the response time of each kind of page, with many workflows and with large runs.

import { buildLayeredWorkflow, startSpyhop, waitUntil } from "./harness.js";

const REPEATS = 9;

const spyhop = await startSpyhop();
const { callApi, applyWorkflow, startRun } = spyhop;
const small = JSON.stringify({ schedule: "0 0 1 1 *", ...buildLayeredWorkflow(3, 2) });
await callApi("POST", "/apply", { online: true, sources: Array.from({ length: 500 }, (_, index) => ({ file: `small-${index}.yaml`, text: small })) });
await applyWorkflow("ten", buildLayeredWorkflow(5, 2, "step_4_1"));
await applyWorkflow("three-hundred", buildLayeredWorkflow(10, 30, "step_6_14"));
const { tasks } = buildLayeredWorkflow(100, 100, undefined, { shell: "true", needs: ["root"] });
await applyWorkflow("ten-thousand", { tasks: { ...tasks, root: { shell: "exit 1" } } });
const { backfill } = await callApi("POST", "/workflows/ten/backfills", { from: "2025-01-01", to: "2025-01-30", parallel: 4 });
await waitUntil("the backfill", async () => (await callApi("GET", `/backfills/${backfill.id}`)).ended_at);

const paths = ["/", "/workflows", "/runs", "/audit", `/backfills/${backfill.id}`];
for (const name of ["ten", "three-hundred", "ten-thousand"]) {
  await startRun(name, {}, "failed");
  paths.push(`/workflows/${name}`, `/workflows/${name}/source`, ...["graph", "timeline", "tasks"].map((view) => `/runs/${name}@latest?view=${view}`));
}

console.log("first ms  median ms   KiB  page");
for (const path of paths) {
  const times = [];
  let bytes = 0;
  while (times.length < REPEATS) {
    const startedAt = performance.now();
    const response = await fetch(spyhop.origin + path, { headers: { authorization: `Bearer ${spyhop.token}` } });
    bytes = (await response.arrayBuffer()).byteLength;
    times.push(performance.now() - startedAt);
    if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  }
  const valuesAndWidths = [[times[0], 8], [times.toSorted((a, b) => a - b)[REPEATS >> 1], 11], [bytes / 1024, 6]];
  console.log(`${valuesAndWidths.map(([value, width]) => value.toFixed(0).padStart(width)).join("")}  ${path}`);
}
await spyhop.stop();
