// Fills a new data directory with realistic workflows, and takes a screenshot of every view: light, dark and narrow.

import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { buildLayeredWorkflow, openPage, startBrowser, startSpyhop, waitUntil } from "./harness.js";

const NIGHTLY = `description: Yesterday's orders and refunds, from the shop to the dashboards
timezone: Europe/Berlin
schedule: "30 2 * * *"
overlap: parallel
params: {region: eu, limit: 1000, full_refresh: false}
defaults:
  retry: {times: 1, delay: 1s}

tasks:
  check_sources: {shell: sleep 0.3}
  extract_orders:
    needs: [check_sources]
    shell: |
      sleep "1.$((RANDOM % 9))"
      echo "rows=48210" >> "$SPYHOP_OUTPUT"
  extract_refunds: {needs: [check_sources], shell: sleep 0.6}
  exchange_rates: {needs: [check_sources], shell: sleep 0.4}
  load_warehouse:
    needs: [extract_orders, extract_refunds]
    shell: |
      echo "connecting to the warehouse, region $region"
      echo "staged 48210 orders and 312 refunds for $SPYHOP_DATE"
      echo "merging into sales.orders"
      sleep 0.8
      # Two days go wrong.
      if [[ $SPYHOP_DATE == *-12-@(12|30) ]]; then
        echo 'ERROR: duplicate key value violates unique constraint "orders_pkey"'
        echo 'DETAIL: Key (order_id)=(A-88213) already exists.'
        exit 3
      fi
  convert_prices: {needs: [exchange_rates], for_each: [usd, gbp, chf], shell: sleep 0.3}
  aggregate: {needs: [load_warehouse, convert_prices], shell: sleep 0.7}
  price_report: {needs: [convert_prices], shell: sleep 0.2}
  publish: {needs: [aggregate], shell: sleep 0.2}
  rebuild_history: {needs: [aggregate], when: params.full_refresh, shell: sleep 1}
`;

const outputDirectory = process.argv[2];
mkdirSync(outputDirectory, { recursive: true });
const [spyhop, browser] = await Promise.all([startSpyhop(), startBrowser()]);
const { callApi, applyWorkflow, startRun } = spyhop;

await callApi("PUT", "/pools/warehouse", { slots: 1 });
await applyWorkflow("nightly-sales", NIGHTLY.replace("limit: 1000", "limit: 500"));
await applyWorkflow("nightly-sales", NIGHTLY);
await applyWorkflow("three-hundred", buildLayeredWorkflow(10, 30, "step_6_14"));
await applyWorkflow("reindex", { schedule: "0 * * * *", overlap: "parallel", warn_after: "1s", tasks: { index: { pool: "warehouse", shell: "while sleep 1; do date; done" } } });
await applyWorkflow("release", {
  tasks: {
    build: { shell: "sleep 0.5" },
    sign_off: { needs: ["build"], approval: { message: "Publish the December figures?" } },
    publish: { needs: ["sign_off"], shell: "true" },
  },
});
const { backfill } = await callApi("POST", "/workflows/nightly-sales/backfills", { from: "2025-12-01", to: "2025-12-29", parallel: 4 });
await waitUntil("the backfill", async () => (await callApi("GET", `/backfills/${backfill.id}`)).ended_at);
const failed = await startRun("nightly-sales", { time: "2025-12-30 02:30" }, "failed");
const large = await startRun("three-hundred", {}, "failed");
// The second run of `reindex` waits for the pool.
const [small, running] = [await startRun("release"), await startRun("reindex"), await startRun("reindex")];

const workflowPath = "/workflows/nightly-sales";
// Paths by screenshot name. A suffix such as `-300` is the workflow's task count.
const views = {
  overview: "/",
  workflows: "/workflows",
  grid: workflowPath,
  "grid-3": "/workflows/release",
  "grid-300": "/workflows/three-hundred",
  graph: `${workflowPath}/graph`,
  "graph-300": "/workflows/three-hundred/graph",
  source: `${workflowPath}/source`,
  versions: `${workflowPath}/versions`,
  start: `${workflowPath}/start`,
  plan: `${workflowPath}/backfill?from=2025-11-01&to=2025-11-20`,
  runs: "/runs",
  ...Object.fromEntries(
    Object.entries({ "": failed, "-3": small, "-300": large }).flatMap(([size, id]) =>
      ["graph", "timeline", "tasks"].map((view) => [`run-${view}${size}`, `/runs/${id}?view=${view}`]),
    ),
  ),
  "run-live": `/runs/${running}?task=index`,
  retry: `/runs/${failed}/retry`,
  "retry-300": `/runs/${large}/retry`,
  backfills: "/backfills",
  backfill: `/backfills/${backfill.id}`,
  pools: "/pools",
  workers: "/workers",
  audit: "/audit",
  missing: "/runs/zzzzzzzz",
};
const variants = {
  light: { viewport: { width: 1280, height: 860 } },
  dark: { viewport: { width: 1280, height: 860 }, colorScheme: "dark" },
  narrow: { viewport: { width: 420, height: 860 } },
};
for (const [variant, options] of Object.entries(variants)) {
  const { page } = await openPage(browser, spyhop, options);
  for (const [name, path] of Object.entries(views)) {
    await page.goto(path);
    await page.locator(".log:not([data-note])").waitFor({ state: "detached" });
    await page.screenshot({ path: join(outputDirectory, `${name}-${variant}.png`) });
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) console.log(`${name}-${variant} is wider than its window`);
  }
  if (variant === "light") {
    await page.setViewportSize({ width: 1280, height: 728 });
    await page.goto(views["run-graph"]);
    await page.locator(".alarming").waitFor();
    await page.screenshot({ path: join(outputDirectory, "readme.png") });
  }
  await page.context().close();
}
await Promise.all([browser.close(), spyhop.stop()]);
