// @ts-check
// The status page: polls /_overview and /_lock, and renders their responses.
// Names and ids come from clients, so all text is inserted as text nodes, never as markup.

/**
 * @typedef {{name: string, http: string, boot: number, state: string, leads: boolean,
 *   votes: boolean, disk_full: boolean, counts: Record<string, number> | null}} Member
 * @typedef {{node: string, state: string, lag: number | null}} Copy
 * @typedef {{name: string, status: string, shards: {term: number, copies: Copy[]}[]}} Index
 * @typedef {{index: string, type: string, id: string, count: number}} Conflict
 * @typedef {{version: string, seen_from: string, is_dev: boolean, status: string,
 *   reasons: string[], nodes: Member[], indices: Index[], conflicts: Conflict[]}} Overview
 * @typedef {{owner: string, mode: string}} LockOwner
 * @typedef {{name: string, holders: LockOwner[], waiters: LockOwner[], holder_count: number,
 *   waiter_count: number}} Lock
 */

const POLL_INTERVAL_MS = 500;
const REQUEST_TIMEOUT_MS = 10_000;
const MAX_SAMPLES = 120;
const MAX_SHOWN = { shards: 100, locks: 20, owners: 3 };
const RATES = ['writes', 'reads', 'conflicts', 'searches', 'locks'];
/** @type {Record<string, string>} */
const COLORS = { primary: 'blue', replica: 'green', up: 'green', down: 'red' };

/** @type {Record<string, number>[]} */
const samples = [];
/** @type {{nodes: Member[], at: number} | undefined} */
let lastPoll;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const inputValue = (id) => /** @type {HTMLInputElement} */ (byId(id)).value.trim();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @param {(Node | string)[]} cells */
const tableRow = (...cells) => createElement('tr', '',
  ...cells.map((it) => (it instanceof HTMLTableCellElement ? it : createElement('td', '', it))));
/** @param {string} state */
const badge = (state, text = state) =>
  createElement('span', `badge ${COLORS[state] ?? 'yellow'}`, text);
/** @param {Member} node */
const pageUrl = (node) => `${location.protocol}//${node.http}/_ui`;

/**
 * Replaces only the children that have changed, so that a click or a selection survives a refresh.
 * @param {string} id
 * @param {Node[]} children
 */
function updateChildren(id, children) {
  const old = [...byId(id).childNodes];
  children.forEach((child, at) => {
    if (!old[at]) byId(id).append(child);
    else if (!old[at].isEqualNode(child)) old[at].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

/** @param {string} path */
function request(path, method = 'GET') {
  // Use an absolute URL, because the page's own URL may contain a password, which fetch rejects.
  return fetch(location.origin + path, { method, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
}

/** @param {string} path */
async function requestJson(path, method = 'GET') {
  const response = await request(path, method);
  const json = await response.json();
  if (!response.ok) throw new Error(json.error.reason);
  return json;
}

/** @param {unknown} error */
const errorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Overview} overview */
function showNodes({ nodes, is_dev }) {
  const othersUp = nodes.filter((node) => node.state !== 'down').length > 1;
  updateChildren('nodes', nodes.map((node) => {
    const action = node.state === 'down' ? 'start' : 'kill';
    const button = createElement('button', '', action);
    Object.assign(button, { name: action, value: node.name });
    return tableRow(
      node.name,
      node.disk_full ? badge('down', 'disk full') : badge(node.state),
      node.leads ? badge('primary', 'leader') : node.votes ? 'voter' : 'learner',
      Object.assign(createElement('a', '', node.http), { href: pageUrl(node) }),
      is_dev && (othersUp || action === 'start') ? button : '',
    );
  }));
}

/** @param {Overview} overview */
function showShards({ nodes, indices }) {
  const headers = ['index', 'shard', 'term', ...nodes.map((node) => node.name)];
  const headerCells = headers.map((header) => createElement('th', '', header));
  updateChildren('shard-headers', [tableRow(...headerCells)]);
  const shards = indices
    .filter((index) => index.name.includes(inputValue('filter')))
    .sort((one, other) => Number(one.status === 'green') - Number(other.status === 'green'))
    .flatMap(({ name, shards }) => shards.map((shard, number) => ({ name, number, ...shard })));
  const shown = shards.slice(0, MAX_SHOWN.shards);
  updateChildren('shards', shown.map(({ name, number, term, copies }) => {
    const cells = nodes.map((node) => {
      const copy = copies.find((copy) => copy.node === node.name);
      return copy ? badge(copy.state, copy.state + (copy.lag ? ` −${copy.lag}` : '')) : '';
    });
    return tableRow(name, `${number}`, `${term}`, ...cells);
  }));
  const hidden = shards.length - MAX_SHOWN.shards;
  byId('shards-note').textContent = !shards.length
    ? 'No indices.'
    : `${hidden > 0 ? `And ${hidden} more. ` : ''}−n: the copy is n writes behind its primary.`;
}

/** @param {Overview} overview */
function showRates({ nodes }) {
  const now = performance.now();
  const previous = lastPoll;
  lastPoll = { nodes, at: now };
  if (!previous) return;
  /** @param {string} name */
  const rate = (name) => nodes.reduce((sum, node) => {
    // A node's counters reset when it restarts, so compare only within one incarnation.
    const old = previous.nodes.find((it) => it.name === node.name && it.boot === node.boot);
    return sum + (node.counts && old?.counts ? node.counts[name] - old.counts[name] : 0);
  }, 0) * 1000 / (now - previous.at);
  const sample = Object.fromEntries(RATES.map((name) => [name, Math.max(0, rate(name))]));
  samples.push(sample);
  samples.splice(0, samples.length - MAX_SAMPLES);
  byId('rates').replaceChildren();
  for (const name of RATES) {
    const canvas = createElement('canvas', '');
    Object.assign(canvas, { width: 4 * MAX_SAMPLES, height: 70 });
    const label = createElement('span', 'muted', `${name} per second`);
    const figure = createElement('b', '', Math.round(sample[name]).toLocaleString());
    byId('rates').append(createElement('div', name, label, figure, canvas));
    drawSparkline(canvas, samples.map((it) => it[name]));
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number[]} values
 */
function drawSparkline(canvas, values) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  const max = Math.max(1, ...values);
  const step = canvas.width / Math.max(1, values.length - 1);
  values.forEach((value, at) =>
    context.lineTo(at * step, 2 + (canvas.height - 4) * (1 - value / max)));
  const strokeStyle = getComputedStyle(canvas).color;
  Object.assign(context, { lineWidth: 3, lineJoin: 'round', strokeStyle });
  context.stroke();
}

async function showOverview() {
  try {
    /** @type {Overview} */
    const overview = await requestJson('/_overview');
    const { status, version, seen_from, reasons, conflicts } = overview;
    Object.assign(byId('health'), { className: `badge ${status}`, textContent: status });
    byId('about').textContent = `${version}, as ${seen_from} sees it`;
    byId('about').dataset.node = seen_from;
    updateChildren('reasons', reasons.map((reason) => createElement('li', '', reason)));
    updateChildren('conflicts', conflicts.map(({ index, type, id, count }) => tableRow(
      type === '_doc' ? index : `${index}/${type}`,
      id,
      createElement('td', 'number', count.toLocaleString()),
    )));
    [showNodes, showShards, showRates].forEach((show) => show(overview));
    showError('');
  } catch (error) {
    Object.assign(byId('health'), { className: 'badge red', textContent: 'unknown' });
    const reason = errorMessage(error);
    showError(`Cannot get this node's status: ${reason}. Every node serves this page.`);
  }
}

/** @param {string} text */
function showError(text) {
  Object.assign(byId('error'), { hidden: !text, textContent: text });
  document.body.classList.toggle('stale', Boolean(text));
}

async function showLocks() {
  /** @type {(owners: LockOwner[], count: number) => Node} */
  const ownerList = (owners, count) => createElement('div', '',
    ...owners.slice(0, MAX_SHOWN.owners).map(({ owner, mode }) => createElement('div', '',
      createElement('bdi', '', owner),
      createElement('span', 'muted', mode === 'shared' ? ' shared' : ''))),
    createElement('span', 'muted',
      count > MAX_SHOWN.owners ? `and ${count - MAX_SHOWN.owners} more` : ''));
  try {
    const prefix = inputValue('prefix');
    const query = new URLSearchParams({ prefix, size: `${MAX_SHOWN.locks}`, timeout: '2s' });
    /** @type {{locks: Lock[], next?: string}} */
    const { locks, next } = await requestJson(`/_lock?${query}`);
    updateChildren('locks', locks.map((lock) => tableRow(
      lock.name,
      ownerList(lock.holders, lock.holder_count),
      ownerList(lock.waiters, lock.waiter_count),
    )));
    byId('locks-note').textContent = next
      ? 'More locks exist. Filter by prefix.'
      : locks.length ? '' : 'No locks are held.';
  } catch (error) {
    updateChildren('locks', []);
    byId('locks-note').textContent = errorMessage(error);
  }
}

// The response is shown verbatim, because parsing it would round large numbers.
byId('lookup').addEventListener('submit', async (event) => {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  const [index, type, id, routing] = ['index', 'type', 'key', 'routing'].map((it) => `${form.get(it)}`);
  // Use an mget, because a browser would normalise the ids "." and ".." out of a URL path.
  const doc = { _index: index.trim(), _type: type.trim() || null, _id: id, routing: routing || null };
  const body = JSON.stringify({ docs: [doc] });
  const response = fetch(`${location.origin}/_mget?pretty&timeout=5s`, { method: 'POST', body });
  const textContent = await response.then((it) => it.text()).catch(errorMessage);
  Object.assign(byId('document'), { hidden: false, textContent });
});

byId('nodes').addEventListener('click', async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { name: action, value: node } = target;
  const isServingNode = node === byId('about').dataset.node;
  // A node that is told to kill itself may die before it responds.
  await requestJson(`/_dev/${node}/${action}`, 'POST')
    .catch((error) => isServingNode || alert(errorMessage(error)));
  const survivor = lastPoll?.nodes.find((it) => it.name !== node && it.state === 'up');
  if (isServingNode && survivor) location.assign(pageUrl(survivor));
});

[showOverview, showLocks].forEach(async (show) => {
  for (;;) {
    if (!document.hidden) await show();
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
});
