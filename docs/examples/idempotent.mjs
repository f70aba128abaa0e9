// Makes the writes of @elastic/elasticsearch 8 and 9 safe to resend. Copy this file, and use:
//
//   import { Client, SniffingTransport } from '@elastic/elasticsearch';
//   const client = new Client({ nodes, Transport: idempotent(SniffingTransport) });
//
// Each write, transaction and bulk item gets an idempotency key, unless it has one. The request is
// resent with the same keys until its outcome is known.

import { randomUUID } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { URLSearchParams } from 'node:url';

const RESEND_MS = 120_000;
const WRITE = /\/_(doc|create|update|(update|delete)_by_query|transaction)(\/|$)/;
const NO_ANSWER = ['ConnectionError', 'TimeoutError', 'NoLivingConnectionsError'];

/** The write may have been applied. The same call again would get new keys. */
export class OutcomeUnknownError extends Error {}

export const idempotent = (Transport) =>
  class extends Transport {
    constructor(options) {
      super(options);
      this.bulkSerializer = options.serializer;
    }

    async request(params, options = {}) {
      const { method, bulkBody } = params;
      const [path, query] = params.path.split('?');
      const isAtomicBulk = path.endsWith('/_bulk') && [query, params.querystring, options.querystring].some(isAtomic);
      if (!['GET', 'HEAD'].includes(method) && (WRITE.test(path) || isAtomicBulk)) {
        const headers = { ...options.headers };
        if (!Object.keys(headers).some((name) => name.toLowerCase() === 'idempotency-key')) {
          headers['idempotency-key'] = randomUUID();
        }
        options = { ...options, headers };
      } else if (path.endsWith('/_bulk') && bulkBody) {
        params = { ...params, bulkBody: addKeys(await ndjson(bulkBody, this.bulkSerializer)) };
      } else {
        return super.request(params, options);
      }

      const deadline = performance.now() + RESEND_MS;
      for (let pause = 50; ; pause = Math.min(2 * pause, 2000)) {
        let cause;
        try {
          const response = await super.request(params, { ...options, meta: true });
          cause = unsettled(response.statusCode, response.body);
          if (!cause) return options.meta ? response : response.body;
        } catch (error) {
          if (!NO_ANSWER.includes(error.name) && !unsettled(error.statusCode, error.body)) throw error;
          cause = error;
        }
        if (performance.now() > deadline) throw new OutcomeUnknownError(`${method} ${path}`, { cause });
        await sleep(pause);
      }
    }
  };

function isAtomic(query) {
  return ['true', '1', ''].includes(new URLSearchParams(query ?? '').get('atomic')?.toLowerCase());
}

function ndjson(body, serializer) {
  if (!Array.isArray(body)) return body.pipe ? text(body) : body.toString();
  return serializer.ndserialize(body);
}

function addKeys(bulk) {
  const lines = bulk.split('\n').filter((line) => line.trim());
  for (let at = 0; at < lines.length; ) {
    const [[action, metadata]] = Object.entries(JSON.parse(lines[at]));
    if (!('idempotency_key' in metadata)) {
      // Edited as text, since JSON.parse rounds a large version.
      const field = `${Object.keys(metadata).length ? ',' : ''}"idempotency_key":"${randomUUID()}"`;
      lines[at] = lines[at].replace(/\}\s*\}\s*$/, `${field}}}`);
    }
    at += action === 'delete' ? 1 : 2;
  }
  return `${lines.join('\n')}\n`;
}

/** The reason to resend, if any. A 429 or 503 says nothing of earlier attempts. */
function unsettled(status, body) {
  if ([429, 502, 503, 504].includes(status) || body?.error?.type === 'write_outcome_unknown_exception') {
    return body?.error ?? status;
  }
  const items = (body?.items ?? []).flatMap((item) => Object.values(item));
  return items.map((item) => unsettled(item.status, item)).find(Boolean);
}
