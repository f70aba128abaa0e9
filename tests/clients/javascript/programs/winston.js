// Tests that winston-elasticsearch ships log records, with and without its buffer.

import assert from 'node:assert/strict';
import { it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import winston from 'winston';
import { ElasticsearchTransport } from 'winston-elasticsearch';
import { request, url } from './cluster.js';

async function waitForHits(pattern, count, problems) {
  for (let attempt = 0; attempt < 300 && problems.length === 0; attempt++) {
    await request('POST', `/${pattern}/_refresh`);
    const { hits } = await request('POST', `/${pattern}/_search`, { size: 100 });
    if (hits.hits.length >= count) return hits.hits;
    await sleep(100);
  }
  assert.fail(`the records did not arrive: ${problems.join('; ')}`);
}

for (const buffering of [true, false]) {
  it(`writes each record to the index of its day, with buffering ${buffering}`, async (test) => {
    const indexPrefix = `app-logs-${buffering}`;
    await request('PUT', `/_index_template/template_${indexPrefix}`, {
      index_patterns: [`${indexPrefix}-*`],
      template: { mappings: { properties: { severity: { type: 'keyword' } } } },
    });
    const problems = [];
    const transport = new ElasticsearchTransport({
      clientOpts: { node: url },
      indexPrefix,
      buffering,
      flushInterval: 1000,
    });
    transport.on('warning', (problem) => problems.push(problem));
    const logger = winston.createLogger({ transports: [transport] });
    logger.on('error', (problem) => problems.push(problem));
    test.after(() => transport.bulkWriter.stop());

    logger.info('order placed', { order: 7 });
    logger.error('payment declined', { order: 7, reason: 'grüße' });
    logger.debug('below the level, and so not sent');

    const hits = await waitForHits(`${indexPrefix}-*`, 2, problems);
    const records = hits.map(({ _source }) => [_source.severity, _source.message, _source.fields]);
    assert.deepEqual(records.sort(), [
      ['error', 'payment declined', { order: 7, reason: 'grüße' }],
      ['info', 'order placed', { order: 7 }],
    ]);
    assert.match(hits[0]._index, /-\d{4}\.\d\d\.\d\d$/);

    // Only the template makes the field a keyword, which an aggregation needs.
    const aggs = { levels: { terms: { field: 'severity' } } };
    const { aggregations } = await request('POST', `/${indexPrefix}-*/_search`, { size: 0, aggs });
    assert.deepEqual(aggregations.levels.buckets, [
      { key: 'error', doc_count: 1 },
      { key: 'info', doc_count: 1 },
    ]);
    assert.deepEqual(problems, []);
  });
}
