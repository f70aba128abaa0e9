// A request for each route that Pawl shares with Elasticsearch, and the type of its response.

const properties = {
  name: { type: 'text', fields: { raw: { type: 'keyword' } } },
  n: { type: 'long' },
  at: { type: 'date' },
};
const script = { source: 'ctx._source.n++' };

// Yields `[type, request, body]`. `last.response` is the response to the previous request.
export function* requests(i, last) {
  yield* cluster();
  yield* templates(i);
  yield* indices(i);
  yield* documents(i);
  yield* searches(i, last);
  yield* tasks(i, last);
  yield* statistics(i);
  yield* security(i, last);
  yield ['IndicesAddBlockResponse', `PUT /${i}-1/_block/write`];
  yield ['IndicesDeleteResponse', `DELETE /${i}-1`];
}

function* cluster() {
  yield ['InfoResponse', 'GET /'];
  yield ['LicenseGetResponse', 'GET /_license'];
  yield ['NodesInfoResponse', 'GET /_nodes'];
  yield ['NodesInfoResponse', 'GET /_nodes/http'];
  yield ['ClusterGetSettingsResponse', 'GET /_cluster/settings'];
  const transient = { 'action.auto_create_index': null };
  yield ['ClusterPutSettingsResponse', 'PUT /_cluster/settings', { transient }];
  yield ['ErrorResponseBase', 'GET /_ilm/policy'];
}

function* templates(i) {
  const template = { settings: { number_of_shards: 2 }, mappings: { properties }, aliases: {} };
  const index_patterns = [`${i}-*`];
  yield ['IndicesPutTemplateResponse', `PUT /_template/${i}`, { index_patterns, ...template }];
  yield ['IndicesGetTemplateResponse', `GET /_template/${i}`];
  yield ['ClusterPutComponentTemplateResponse', `PUT /_component_template/${i}`, { template }];
  yield ['ClusterGetComponentTemplateResponse', `GET /_component_template/${i}`];
  const composed = { index_patterns, composed_of: [i], template };
  yield ['IndicesPutIndexTemplateResponse', `PUT /_index_template/${i}`, composed];
  yield ['IndicesGetIndexTemplateResponse', `GET /_index_template/${i}`];
  yield ['IndicesSimulateIndexTemplateResponse', `POST /_index_template/_simulate_index/${i}-1`];
  yield ['IndicesSimulateTemplateResponse', `POST /_index_template/_simulate/${i}`];
  yield ['CatTemplatesResponse', `GET /_cat/templates/${i}?format=json`];
  yield ['IndicesDeleteIndexTemplateResponse', `DELETE /_index_template/${i}`];
  yield ['ClusterDeleteComponentTemplateResponse', `DELETE /_component_template/${i}`];
  yield ['IndicesDeleteTemplateResponse', `DELETE /_template/${i}`];
}

function* indices(i) {
  const aliases = { [i]: { is_write_index: true } };
  yield ['IndicesCreateResponse', `PUT /${i}-1`, { mappings: { properties }, aliases }];
  yield ['IndicesGetResponse', `GET /${i}`];
  yield ['IndicesPutMappingResponse', `PUT /${i}/_mapping`, { properties }];
  yield ['IndicesGetMappingResponse', `GET /${i}/_mapping`];
  yield ['IndicesGetFieldMappingResponse', `GET /${i}/_mapping/field/n*`];
  yield ['IndicesPutSettingsResponse', `PUT /${i}/_settings`, { number_of_replicas: 1 }];
  yield ['IndicesGetSettingsResponse', `GET /${i}/_settings`];
  yield ['IndicesPutAliasResponse', `PUT /${i}-1/_alias/${i}-a`];
  const actions = [{ add: { index: `${i}-1`, alias: `${i}-b`, filter: { term: { n: 1 } } } }];
  yield ['IndicesUpdateAliasesResponse', 'POST /_aliases', { actions }];
  yield ['IndicesGetAliasResponse', `GET /${i}-1/_alias`];
  yield ['IndicesDeleteAliasResponse', `DELETE /${i}-1/_alias/${i}-a`];
  yield ['IndicesRolloverResponse', `POST /${i}/_rollover`, { conditions: { max_docs: 9 } }];
  yield ['IndicesGetDataStreamResponse', 'GET /_data_stream'];
  yield ['IndicesAnalyzeResponse', 'POST /_analyze', { text: 'two words' }];
  yield ['FieldCapsResponse', `GET /${i}/_field_caps?fields=*`];
}

function* documents(i) {
  const document = { name: 'copper kettle', n: 1, at: '2024-01-01' };
  yield ['IndexResponse', `PUT /${i}/_doc/1`, document];
  yield ['CreateResponse', `PUT /${i}/_create/2`, document];
  yield ['UpdateResponse', `POST /${i}/_update/1?_source=true`, { script }];
  yield ['UpdateResponse', `POST /${i}/_update/1`, { doc: {} }];
  yield ['GetResponse', `GET /${i}/_doc/1`];
  yield ['GetResponse', `GET /${i}/_doc/missing`];
  yield ['DeleteResponse', `DELETE /${i}/_doc/missing`];
  const docs = [{ _id: '1' }, { _id: 'missing' }, { _index: `${i}-missing`, _id: '1' }];
  yield ['MgetResponse', `POST /${i}/_mget`, { docs }];
  const lines = [{ index: {} }, document, { create: { _id: '1' } }, {}, { delete: { _id: '9' } }];
  yield ['BulkResponse', `POST /${i}/_bulk`, [...lines, { update: { _id: '2' } }, { script }]];
  yield ['PutScriptResponse', `PUT /_scripts/${i}`, { script: { ...script, lang: 'painless' } }];
  yield ['GetScriptResponse', `GET /_scripts/${i}`];
  yield ['DeleteScriptResponse', `DELETE /_scripts/${i}`];
}

function* searches(i, last) {
  yield ['IndicesRefreshResponse', `POST /${i}/_refresh`];
  yield ['CountResponse', `GET /${i}/_count`];
  const query = { match: { name: 'kettle' } };
  yield ['SearchResponse', `POST /${i}/_search`, { query, sort: ['n'], version: true }];
  yield ['MsearchResponse', `POST /${i}/_msearch`, [{}, {}, { index: `${i}-missing` }, {}]];
  yield ['SearchResponse', `POST /${i}/_search?scroll=1m&size=1`];
  const scroll_id = last.response._scroll_id;
  yield ['ScrollResponse', 'POST /_search/scroll', { scroll_id, scroll: '1m' }];
  yield ['ClearScrollResponse', 'DELETE /_search/scroll', { scroll_id }];
  yield ['OpenPointInTimeResponse', `POST /${i}/_pit?keep_alive=1m`];
  yield ['ClosePointInTimeResponse', 'DELETE /_pit', { id: last.response.id }];
}

function* tasks(i, last) {
  const copy = { source: { index: i, size: 1 }, dest: { index: `${i}-copy`, op_type: 'create' } };
  yield ['ReindexResponse', 'POST /_reindex', copy];
  yield ['ReindexResponse', 'POST /_reindex', copy];
  yield ['UpdateByQueryResponse', `POST /${i}/_update_by_query`, { script }];
  yield ['DeleteByQueryResponse', `POST /${i}-copy/_delete_by_query?q=*`];
  const slowly = 'wait_for_completion=false&requests_per_second=0.001';
  yield ['ReindexResponse', `POST /_reindex?${slowly}`, copy];
  const { task } = last.response;
  yield ['TasksListResponse', 'GET /_tasks?detailed=true'];
  yield ['ReindexRethrottleResponse', `POST /_reindex/${task}/_rethrottle?requests_per_second=0.01`];
  yield ['TasksCancelResponse', `POST /_tasks/${task}/_cancel`];
  yield ['TasksGetResponse', `GET /_tasks/${task}?wait_for_completion=true`];
}

function* statistics(i) {
  yield ['IndicesFlushResponse', `POST /${i}/_flush`];
  yield ['IndicesForcemergeResponse', `POST /${i}/_forcemerge`];
  yield ['ClusterHealthResponse', `GET /_cluster/health/${i}?level=shards`];
  yield ['ClusterStateResponse', 'GET /_cluster/state'];
  yield ['ClusterStatsResponse', 'GET /_cluster/stats'];
  yield ['IndicesStatsResponse', `GET /${i}/_stats?level=shards`];
  yield ['IndicesSegmentsResponse', `GET /${i}/_segments`];
  yield ['NodesStatsResponse', 'GET /_nodes/stats'];
  for (const table of ['Aliases', 'Count', 'Health', 'Indices', 'Nodes', 'Shards']) {
    yield [`Cat${table}Response`, `GET /_cat/${table.toLowerCase()}?format=json`];
  }
}

function* security(i, last) {
  yield ['SecurityAuthenticateResponse', 'GET /_security/_authenticate'];
  const role = { cluster: ['monitor'], indices: [{ names: [i], privileges: ['read'] }] };
  yield ['SecurityPutRoleResponse', `PUT /_security/role/${i}`, role];
  yield ['SecurityGetRoleResponse', `GET /_security/role/${i}`];
  const user = { password: 'first password', roles: [i] };
  yield ['SecurityPutUserResponse', `PUT /_security/user/${i}`, user];
  const password = 'second password';
  yield ['SecurityChangePasswordResponse', `PUT /_security/user/${i}/_password`, { password }];
  yield ['SecurityGetUserResponse', 'GET /_security/user'];
  yield ['SecurityDeleteUserResponse', `DELETE /_security/user/${i}`];
  const key = { name: i, role_descriptors: { role } };
  yield ['SecurityCreateApiKeyResponse', 'POST /_security/api_key', key];
  const ids = [last.response.id];
  yield ['SecurityGetApiKeyResponse', 'GET /_security/api_key'];
  yield ['SecurityInvalidateApiKeyResponse', 'DELETE /_security/api_key', { ids }];
  yield ['SecurityDeleteRoleResponse', `DELETE /_security/role/${i}`];
}
