// Tests that elasticdump can export an index from a cluster and import it again.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { env } from 'node:process';
import { it } from 'node:test';
import { promisify } from 'node:util';
import { Client } from 'elasticsearch-9';

const [node] = env.PAWL_URLS.split(',');

const dump = (type, input, output) =>
  promisify(execFile)('node_modules/.bin/elasticdump', [
    `--type=${type}`,
    `--input=${input}`,
    `--output=${output}`,
  ]);

it('dumps an index to files and restores it under another name', async (test) => {
  const client = new Client({ node });
  const directory = await mkdtemp(join(tmpdir(), 'dump-'));
  const [from, to] = [`dump-${randomUUID()}`, `dump-${randomUUID()}`];
  test.after(async () => {
    await client.indices.delete({ index: [from, to] });
    await client.close();
    await rm(directory, { recursive: true });
  });
  await client.indices.create({
    index: from,
    settings: { number_of_shards: 3 },
    mappings: { properties: { n: { type: 'short' } } },
  });
  await client.helpers.bulk({
    datasource: Array.from({ length: 250 }, (_, n) => ({ n, text: `grüße\n${n}` })),
    onDocument: ({ n }) => ({ index: { _index: from, _id: `id/${n}` } }),
  });

  for (const type of ['settings', 'mapping', 'data']) {
    await dump(type, `${node}/${from}`, join(directory, type));
    await dump(type, join(directory, type), `${node}/${to}`);
  }

  const contents = async (index) => {
    const { mappings, settings } = (await client.indices.get({ index }))[index];
    const { hits } = await client.search({ index, size: 1000, sort: 'n' });
    const documents = hits.hits.map(({ _id, _source }) => [_id, _source]);
    return { mappings, shards: settings.index.number_of_shards, documents };
  };
  const restored = await contents(to);
  assert.equal(restored.documents.length, 250);
  assert.deepEqual(restored, await contents(from));
});
