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
 * @typedef {{owner: string, mode: string}} Party
 * @typedef {{name: string, holders: Party[], waiters: Party[], holder_count: number,
 *   waiter_count: number}} Lock
 */

const PAUSE_MS = 500;
const PATIENCE_MS = 10_000;
const SAMPLES = 120;
const SHOWN = { shards: 100, locks: 20, parties: 3 };
const RATES = ['writes', 'reads', 'conflicts', 'searches', 'locks'];
/** @type {Record<string, string>} */
const COLORS = { primary: 'blue', replica: 'green', up: 'green', down: 'red' };

/** @type {Record<string, number>[]} */
const samples = [];
/** @type {{nodes: Member[], at: number} | undefined} */
let last;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const typed = (id) => /** @type {HTMLInputElement} */ (part(id)).value.trim();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @param {(Node | string)[]} cells */
const row = (...cells) =>
  make('tr', '', ...cells.map((it) => (it instanceof HTMLTableCellElement ? it : make('td', '', it))));
/** @param {string} state */
const badge = (state, text = state) => make('span', `badge ${COLORS[state] ?? 'yellow'}`, text);
/** @param {Member} node */
const pageOf = (node) => `${location.protocol}//${node.http}/_ui`;

/**
 * Replaces only the children that have changed, so that a click or a selection survives a refresh.
 * @param {string} id
 * @param {Node[]} children
 */
function fill(id, children) {
  const old = [...part(id).childNodes];
  children.forEach((child, at) => {
    if (!old[at]) part(id).append(child);
    else if (!old[at].isEqualNode(child)) old[at].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

/** @param {string} path */
function ask(path, method = 'GET') {
  // Use an absolute URL, because the page's own URL may contain a password, which fetch rejects.
  return fetch(location.origin + path, { method, signal: AbortSignal.timeout(PATIENCE_MS) });
}

/** @param {string} path */
async function askJson(path, method = 'GET') {
  const response = await ask(path, method);
  const json = await response.json();
  if (!response.ok) throw new Error(json.error.reason);
  return json;
}

/** @param {unknown} error */
const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Overview} overview */
function showNodes({ nodes, is_dev }) {
  const othersUp = nodes.filter((node) => node.state !== 'down').length > 1;
  fill('nodes', nodes.map((node) => {
    const action = node.state === 'down' ? 'start' : 'kill';
    const button = Object.assign(make('button', '', action), { name: action, value: node.name });
    return row(
      node.name,
      node.disk_full ? badge('down', 'disk full') : badge(node.state),
      node.leads ? badge('primary', 'leader') : node.votes ? 'voter' : 'learner',
      Object.assign(make('a', '', node.http), { href: pageOf(node) }),
      is_dev && (othersUp || action === 'start') ? button : '',
    );
  }));
}

/** @param {Overview} overview */
function showShards({ nodes, indices }) {
  const heads = ['index', 'shard', 'term', ...nodes.map((node) => node.name)];
  fill('shard-heads', [row(...heads.map((head) => make('th', '', head)))]);
  const shards = indices
    .filter((index) => index.name.includes(typed('filter')))
    .sort((one, other) => Number(one.status === 'green') - Number(other.status === 'green'))
    .flatMap(({ name, shards }) => shards.map((shard, number) => ({ name, number, ...shard })));
  fill('shards', shards.slice(0, SHOWN.shards).map(({ name, number, term, copies }) => {
    const cells = nodes.map((node) => {
      const copy = copies.find((copy) => copy.node === node.name);
      return copy ? badge(copy.state, copy.state + (copy.lag ? ` −${copy.lag}` : '')) : '';
    });
    return row(name, `${number}`, `${term}`, ...cells);
  }));
  const hidden = shards.length - SHOWN.shards;
  part('shards-note').textContent = !shards.length
    ? 'No indices.'
    : `${hidden > 0 ? `And ${hidden} more. ` : ''}−n: the copy is n writes behind its primary.`;
}

/** @param {Overview} overview */
function showRates({ nodes }) {
  const [at, earlier] = [performance.now(), last];
  last = { nodes, at };
  if (!earlier) return;
  /** @param {string} name */
  const rate = (name) => nodes.reduce((sum, node) => {
    // A node's counters reset when it restarts, so compare only within one incarnation.
    const old = earlier.nodes.find((it) => it.name === node.name && it.boot === node.boot);
    return sum + (node.counts && old?.counts ? node.counts[name] - old.counts[name] : 0);
  }, 0) * 1000 / (at - earlier.at);
  const sample = Object.fromEntries(RATES.map((name) => [name, Math.max(0, rate(name))]));
  samples.push(sample);
  samples.splice(0, samples.length - SAMPLES);
  part('rates').replaceChildren();
  for (const name of RATES) {
    const canvas = Object.assign(make('canvas', ''), { width: 4 * SAMPLES, height: 70 });
    const figure = make('b', '', Math.round(sample[name]).toLocaleString());
    part('rates').append(make('div', name, make('span', 'muted', `${name} per second`), figure, canvas));
    draw(canvas, samples.map((it) => it[name]));
  }
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number[]} values
 */
function draw(canvas, values) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  const [most, step] = [Math.max(1, ...values), canvas.width / Math.max(1, values.length - 1)];
  values.forEach((value, at) => pen.lineTo(at * step, 2 + (canvas.height - 4) * (1 - value / most)));
  Object.assign(pen, { lineWidth: 3, lineJoin: 'round', strokeStyle: getComputedStyle(canvas).color });
  pen.stroke();
}

async function showOverview() {
  try {
    /** @type {Overview} */
    const overview = await askJson('/_overview');
    const { status, version, seen_from, reasons, conflicts } = overview;
    Object.assign(part('health'), { className: `badge ${status}`, textContent: status });
    part('about').textContent = `${version}, as ${seen_from} sees it`;
    part('about').dataset.node = seen_from;
    fill('reasons', reasons.map((reason) => make('li', '', reason)));
    fill('conflicts', conflicts.map(({ index, type, id, count }) => row(
      type === '_doc' ? index : `${index}/${type}`, id, make('td', 'number', count.toLocaleString()),
    )));
    [showNodes, showShards, showRates].forEach((show) => show(overview));
    showTrouble('');
  } catch (error) {
    Object.assign(part('health'), { className: 'badge red', textContent: 'unknown' });
    showTrouble(`Cannot get this node's status: ${reasonOf(error)}. Every node serves this page.`);
  }
}

/** @param {string} text */
function showTrouble(text) {
  Object.assign(part('trouble'), { hidden: !text, textContent: text });
  document.body.classList.toggle('stale', Boolean(text));
}

async function showLocks() {
  /** @type {(shown: Party[], count: number) => Node} */
  const parties = (shown, count) => make('div', '',
    ...shown.slice(0, SHOWN.parties).map(({ owner, mode }) =>
      make('div', '', make('bdi', '', owner), make('span', 'muted', mode === 'shared' ? ' shared' : ''))),
    make('span', 'muted', count > SHOWN.parties ? `and ${count - SHOWN.parties} more` : ''));
  try {
    const query = new URLSearchParams({ prefix: typed('prefix'), size: `${SHOWN.locks}`, timeout: '2s' });
    /** @type {{locks: Lock[], next?: string}} */
    const { locks, next } = await askJson(`/_lock?${query}`);
    fill('locks', locks.map((lock) => row(
      lock.name, parties(lock.holders, lock.holder_count), parties(lock.waiters, lock.waiter_count),
    )));
    part('locks-note').textContent = next ? 'More locks exist. Filter by prefix.' : locks.length ? '' : 'No locks are held.';
  } catch (error) {
    fill('locks', []);
    part('locks-note').textContent = reasonOf(error);
  }
}

// The response is shown verbatim, because parsing it would round large numbers.
part('lookup').addEventListener('submit', async (event) => {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  const [index, type, id, routing] = ['index', 'type', 'key', 'routing'].map((it) => `${form.get(it)}`);
  // Use an mget, because a browser would normalise the ids "." and ".." out of a URL path.
  const doc = { _index: index.trim(), _type: type.trim() || null, _id: id, routing: routing || null };
  const body = JSON.stringify({ docs: [doc] });
  const response = fetch(`${location.origin}/_mget?pretty&timeout=5s`, { method: 'POST', body });
  const textContent = await response.then((it) => it.text()).catch(reasonOf);
  Object.assign(part('document'), { hidden: false, textContent });
});

part('nodes').addEventListener('click', async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { name: action, value: node } = target;
  const isOwn = node === part('about').dataset.node;
  // A node that is told to kill itself may die before it responds.
  await askJson(`/_dev/${node}/${action}`, 'POST').catch((error) => isOwn || alert(reasonOf(error)));
  const survivor = last?.nodes.find((it) => it.name !== node && it.state === 'up');
  if (isOwn && survivor) location.assign(pageOf(survivor));
});

[showOverview, showLocks].forEach(async (show) => {
  for (;;) {
    if (!document.hidden) await show();
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
});
