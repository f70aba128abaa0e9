// Writes through the official client, for test_resend.py. writer.py is the Python equivalent.
//
// node writer.js CLIENT URLS INDEX OPERATION COUNT keyed|plain

import { argv } from 'node:process';

import { idempotent } from '../../../docs/examples/idempotent.mjs';

const [name, urls, index, operation, count, mode] = argv.slice(2);
const { Client, SniffingTransport } = await import(name);
const Transport = mode === 'keyed' ? idempotent(SniffingTransport) : SniffingTransport;
const client = new Client({ nodes: urls.split(','), Transport });
const script = { source: 'ctx._source.n++' };

if (operation === 'bulk') {
  const { failed } = await client.helpers.bulk({
    datasource: Array.from({ length: Number(count) }, () => ({})),
    onDocument: () => [{ update: { _index: index, _id: '1' } }, { doc: undefined, script }],
    flushBytes: 500,
  });
  if (failed > 0) throw new Error(`${failed} items failed`);
} else {
  const operations = [
    { delete: { _id: 'absent' } },
    { index: {} },
    { delete: 'a source, and no action' },
    { update: { _id: '1', idempotency_key: 'given' } },
    { script },
  ];
  const atomic = [{ check: { _id: '1' } }, ...operations.slice(0, 3), { update: { _id: '1' } }, { script }];
  const body = { documents: { a: { _id: '1' } }, script: 'ctx.a._source.n++' };
  const write = {
    update: () => client.update({ index, id: '1', script }),
    by_query: () => client.updateByQuery({ index, script }),
    index: () => client.index({ index, document: {} }),
    create: () => client.create({ index, id: '2', document: {} }),
    delete: () => client.delete({ index, id: '1' }),
    mixed: () => client.bulk({ index, operations }),
    atomic: () => client.bulk({ index, operations: atomic }, { querystring: { atomic: true } }),
    transaction: () => client.transport.request({ method: 'POST', path: `/${index}/_transaction`, body }),
  }[operation];
  let remaining = Number(count);
  const work = async () => {
    while (remaining-- > 0) await write();
  };
  await Promise.all(Array.from({ length: 16 }, work));
}
await client.close();
