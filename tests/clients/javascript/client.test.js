// Runs the same tests on each major version of the official JavaScript client.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { env } from 'node:process';
import { after, describe, it } from 'node:test';

import { idempotent } from '../../../docs/examples/idempotent.mjs';

const nodes = env.PAWL_URLS.split(',');

for (const name of ['elasticsearch-8', 'elasticsearch-9']) {
  const { Client, Serializer, SniffingTransport, errors } = await import(name);

  describe(name, () => {
    const client = new Client({ nodes, compression: true });
    const index = `client-${randomUUID()}`;
    const source = (id) => client.getSource({ index, id });
    const isConflict = (error) =>
      error instanceof errors.ResponseError &&
      error.statusCode === 409 &&
      error.body.error.type === 'version_conflict_engine_exception';

    after(async () => {
      await client.indices.delete({ index });
      await client.close();
    });

    it('keeps its own serializer under the resend helper', async () => {
      class WithSets extends Serializer {
        serialize(object) {
          return JSON.stringify(object, (_, value) => (value instanceof Set ? [...value] : value));
        }
      }
      const keyed = new Client({ nodes, Serializer: WithSets, Transport: idempotent(SniffingTransport) });
      const setsIndex = `${index}-sets`;
      await keyed.bulk({ index: setsIndex, operations: [{ index: { _id: '1' } }, { tags: new Set(['a']) }] });
      assert.deepEqual(await keyed.getSource({ index: setsIndex, id: '1' }), { tags: ['a'] });
      await keyed.close();
    });

    it('lets only the first create succeed', async () => {
      const create = (owner) => client.create({ index, id: 'ü/1', document: { owner } });
      await create('a');
      await assert.rejects(create('b'), isConflict);
      assert.deepEqual(await source('ü/1'), { owner: 'a' });
    });

    it('lets a compare-and-set succeed once', async () => {
      const first = await client.index({ index, id: 'sku', document: { left: 2 } });
      const unchanged = { if_seq_no: first._seq_no, if_primary_term: first._primary_term };
      const set = (left) => client.index({ index, id: 'sku', document: { left }, ...unchanged });
      await set(1);
      await assert.rejects(set(0), isConflict);
      assert.deepEqual(await source('sku'), { left: 1 });
    });

    it('counts every one of many concurrent scripted updates', async () => {
      const script = { source: 'ctx._source.n += params.by', params: { by: 2 } };
      const add = () => client.update({ index, id: 'counter', script, upsert: { n: 2 } });
      await Promise.all(Array.from({ length: 50 }, add));
      assert.deepEqual(await source('counter'), { n: 100 });
    });

    it('reports conflicts through the bulk helper', async () => {
      const dropped = [];
      const { successful, failed } = await client.helpers.bulk({
        datasource: Array.from({ length: 501 }, (_, n) => ({ n: n % 500 })),
        onDocument: ({ n }) => ({ create: { _index: index, _id: `bulk-${n}` } }),
        onDrop: ({ status }) => dropped.push(status),
        refreshOnCompletion: true,
      });
      assert.deepEqual({ successful, failed, dropped }, { successful: 500, failed: 1, dropped: [409] });
      assert.deepEqual(await source('bulk-499'), { n: 499 });
    });
  });
}
