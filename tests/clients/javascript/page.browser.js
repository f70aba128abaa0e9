// Tests the status page at /_ui in headless Chromium, on a `pawl dev` cluster. Kills a node.
// Set SCREENSHOTS to a directory to save screenshots, and CHROMIUM to choose the browser binary.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { env } from 'node:process';
import { after, before, it } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { Client } from 'elasticsearch-9';
import { chromium } from 'playwright-core';

const urls = env.PAWL_URLS.split(',');
const MARKUP = '<img src=x onerror="document.title=1"></td><script>alert(1)</script>&amp;';
const client = new Client({ node: urls[2] });
const problems = [];
let browser, page;

const lock = (name, body) => client.transport.request({ method: 'POST', path: `/_lock/${name}`, body });
const waitForText = (selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const nodeRow = (name) => page.locator('#nodes tr').filter({ hasText: new RegExp(`^${name}`) });

async function saveScreenshot(name) {
  if (!env.SCREENSHOTS) return;
  await setTimeout(6000);
  await page.screenshot({ path: join(env.SCREENSHOTS, `${name}.png`), fullPage: true });
}

async function lookUp(index, id) {
  await page.getByPlaceholder('id', { exact: true }).fill(id);
  await page.locator('#lookup').getByPlaceholder('index').fill(index);
  await page.getByRole('button', { name: 'Get' }).click();
}

before(async () => {
  const executablePath = env.CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium']).toString().trim();
  browser = await chromium.launch({ executablePath });
  page = await browser.newPage({ viewport: { width: 1200, height: 600 } });
  page.setDefaultTimeout(60_000);
  page.on('pageerror', (error) => problems.push(error));
  page.on('dialog', (dialog) => problems.push(dialog.message()));
  page.on('request', (it) => urls.some((url) => it.url().startsWith(url)) || problems.push(it.url()));
  await client.indices.create({ index: 'stock', settings: { number_of_shards: 3 } });
  await client.indices.create({ index: 'orders', settings: { number_of_shards: 2 } });
  await page.goto(`${urls[0]}/_ui`);
});

after(() => Promise.all([browser?.close(), client.close()]));

it('shows a failover under load, even of the node that serves the page', async () => {
  let [isRunning, sold] = [true, 0];
  const buy = async () => {
    for (let n = 0; isRunning; n++) {
      const script = { source: 'ctx._source.sold++' };
      await client.update({ index: 'stock', id: `sku-${n % 9}`, script, upsert: { sold: 1 } });
      sold++;
      await client.get({ index: 'stock', id: 'sku-0' });
      await client.create({ index: 'orders', id: `order-${(n * n) % 5}`, document: {} }, { ignore: [409] });
    }
  };
  await lock('reports/daily', { owner: 'worker-3', ttl: '5m' });
  const waiting = lock('reports/daily', { owner: 'worker-8', wait: '5m' });
  const buyers = Promise.all([buy(), buy()]);
  try {
    await waitForText('#health', 'green');
    await waitForText('#rates .writes b', /[1-9]/);
    await waitForText('#conflicts tr', 'order-1');
    await waitForText('#locks tr', /reports\/daily.*worker-3.*worker-8/);
    await nodeRow('n0').filter({ hasText: 'leader' }).waitFor();
    await saveScreenshot('green');

    await nodeRow('n0').getByRole('button', { name: 'kill' }).click();
    await page.waitForURL(`${urls[1]}/_ui`);
    await waitForText('#health', 'yellow');
    await waitForText('#reasons', 'has a copy on n0, which is down');
    await waitForText('#nodes', 'leader');
    await waitForText('#shards', /down −\d+/);
    assert.equal(await page.locator('#shards .badge', { hasText: 'primary' }).count(), 5);
    await saveScreenshot('failover');

    await nodeRow('n0').getByRole('button', { name: 'start' }).click();
    await waitForText('#health', 'green');
  } finally {
    isRunning = false;
    await client.transport.request({ method: 'DELETE', path: '/_lock/reports/daily', querystring: 'force' });
    await Promise.all([buyers, waiting]);
  }
  const { aggregations } = await client.search({ index: 'stock', aggs: { sold: { sum: { field: 'sold' } } } });
  assert.equal(aggregations.sold.value, sold);
});

it('renders markup in ids, sources, lock names and owners as text', async () => {
  for (let n = 0; n < 2; n++) {
    await client.create({ index: "a&b'c", id: MARKUP, document: { note: MARKUP } }, { ignore: [409] });
  }
  await lock(encodeURIComponent(MARKUP), { owner: `owner${MARKUP}`, mode: 'shared' });
  await lookUp("a&b'c", MARKUP);
  await waitForText('#conflicts td', MARKUP);
  await waitForText('#locks tr', `${MARKUP}owner${MARKUP}`);
  await waitForText('#shards td', "a&b'c");
  await waitForText('#document', '"found" : true');
  assert.equal(JSON.parse(await page.locator('#document').textContent()).docs[0]._source.note, MARKUP);
  await saveScreenshot('markup');
  await lookUp('nowhere', '..');
  await waitForText('#document', 'no such index');
  assert.equal(await page.locator('body img, body script').count(), 0);
  assert.equal(await page.title(), 'Pawl');
  assert.deepEqual(problems, []);
});

it('works for a user with a password', async () => {
  const [username, password] = ['operator', 'only for this test'];
  await client.security.putUser({ username, password, roles: ['admin'] });
  await waitForText('#health', 'unknown');
  page = await browser.newPage({ httpCredentials: { username, password } });
  await page.goto(`${urls[2]}/_ui/`);
  await waitForText('#health', 'green');
  await lookUp('stock', 'sku-0');
  await waitForText('#document', 'sold');
});
