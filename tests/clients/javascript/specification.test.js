// Checks a response of every route against Elasticsearch's API specification.
//
// The types of the official JavaScript client are generated from that specification, like those of
// the Java, Go and .NET clients, which fail at run time if a required field is missing. JSON is also
// valid syntax for a type, so the compiler can decide whether each response fits its definition.

import assert from 'node:assert/strict';
import { Buffer } from 'node:buffer';
import { spawn, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { env } from 'node:process';
import { createInterface } from 'node:readline';
import { it } from 'node:test';
import { requests } from './specification.js';

// Starts a node of the test's own, since the account routes need authentication. Returns its URL.
async function startNode(test, data, password) {
  const flags = ['--data', data, '--http', '127.0.0.1:0', '--transport', '127.0.0.1:0'];
  const child = spawn(resolve('../../..', env.PAWL), ['node', '--supervised', ...flags], {
    env: { PAWL_ADMIN_PASSWORD: password },
  });
  const exited = once(child, 'exit');
  test.after(async () => {
    child.kill('SIGKILL');
    await exited;
    await rm(data, { recursive: true });
  });
  for await (const line of createInterface(child.stderr)) {
    const url = line.match(/http:\/\/\S+/);
    if (url) return url[0];
  }
  assert.fail('the node did not start');
}

// Sends the requests in order, and returns each with its type and its response.
async function record(test, major) {
  const password = randomUUID();
  const node = await startNode(test, await mkdtemp(join(tmpdir(), 'pawl-')), password);
  const authorization = `Basic ${Buffer.from(`admin:${password}`).toString('base64')}`;
  const mediaType = `application/vnd.elasticsearch+json; compatible-with=${major}`;
  const headers = { accept: mediaType, 'content-type': mediaType, authorization };
  const recorded = [];
  const last = {};
  for (const [type, request, body] of requests('spec', last)) {
    const [method, path] = request.split(' ');
    const text = Array.isArray(body)
      ? body.map((line) => `${JSON.stringify(line)}\n`).join('')
      : JSON.stringify(body);
    const response = await globalThis.fetch(node + path, { method, headers, body: text });
    last.response = await response.json();
    const isError = type === 'ErrorResponseBase';
    assert.equal('error' in last.response && !response.ok, isError, JSON.stringify(last.response));
    recorded.push({ type, request, response: last.response });
  }
  return recorded;
}

// Clients treat null like an absent field, except where the specification requires the field.
const REQUIRED_NULLS = ['max_nodes'];

function withoutNulls(key, value) {
  return value === null && !REQUIRED_NULLS.includes(key) ? undefined : value;
}

for (const major of [8, 9]) {
  it(`has every field that the specification of version ${major} requires`, async (test) => {
    const recorded = await record(test, major);
    const directory = await mkdtemp(join('node_modules', '.specification-'));
    test.after(() => rm(directory, { recursive: true }));

    const file = join(directory, 'responses.ts');
    const lines = recorded.map(({ type, response }, line) => {
      const actual = JSON.stringify(response, withoutNulls);
      return `declare const r${line}: ${actual}; export const t${line}: T.${type} = r${line};`;
    });
    lines.push(`import type { estypes as T } from 'elasticsearch-${major}';`);
    await writeFile(file, lines.join('\n'));

    const flags = ['--noEmit', '--strict', '--skipLibCheck', '--pretty', 'false'];
    const { status, stdout } = spawnSync('node_modules/.bin/tsc', [...flags, file], {
      encoding: 'utf8',
    });
    // An error's last line names the innermost field that does not fit.
    const errors = stdout.split(/^(?=\S)/m).map((error) => {
      const request = recorded[error.match(/\((\d+),/)?.[1] - 1]?.request;
      const cause = error.trim().split('\n').slice(-3).map((line) => line.trim());
      return `${request}: ${cause.join(' ').replaceAll(/'[{[].*?[}\]]'/g, '…')}`;
    });
    assert.equal(status, 0, errors.join('\n'));
  });
}
