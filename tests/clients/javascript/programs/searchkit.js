// Tests the searches that Searchkit builds for an InstantSearch page.

import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { before, it } from 'node:test';
import { request, url } from './cluster.js';

const { default: Searchkit } = createRequire(import.meta.url)('searchkit');

const indexName = 'app-shop';
const products = [
  { name: 'Copper kettle', brand: 'Hearth', price: 40, variants: [{ colour: 'red' }] },
  { name: 'Steel kettle', brand: 'Forge', price: 25, variants: [{ colour: 'blue' }] },
  { name: 'Copper lantern', brand: 'Hearth', price: 70, variants: [{ colour: 'red' }] },
];

const searchkit = new Searchkit({
  connection: { host: url },
  search_settings: {
    search_attributes: [{ field: 'name', weight: 3 }, 'brand'],
    result_attributes: ['name', 'price'],
    highlight_attributes: ['name'],
    facet_attributes: [
      { attribute: 'brand', field: 'brand.keyword', type: 'string' },
      { attribute: 'price', field: 'price', type: 'numeric' },
      { attribute: 'colour', field: 'colour', type: 'string', nestedPath: 'variants' },
    ],
    sorting: {
      default: { field: '_score', order: 'desc' },
      _cheapest: { field: 'price', order: 'asc' },
    },
  },
});

async function search(params, sorting = '_cheapest') {
  const { results } = await searchkit.handleInstantSearchRequests([
    { indexName: indexName + sorting, params },
  ]);
  return results[0];
}

const names = ({ hits }) => hits.map((hit) => hit.name);

before(async () => {
  const variants = { type: 'nested', properties: { colour: { type: 'keyword' } } };
  await request('PUT', `/${indexName}`, { mappings: { properties: { variants } } });
  for (const [id, product] of products.entries()) {
    await request('PUT', `/${indexName}/_doc/${id}?refresh=true`, product);
  }
});

it('tolerates typing errors, and completes the last word', async () => {
  assert.deepEqual(names(await search({ query: 'ketle' })), ['Steel kettle', 'Copper kettle']);
  assert.deepEqual(names(await search({ query: 'lan' })), ['Copper lantern']);
  assert.equal(names(await search({ query: 'copper kettle' }, ''))[0], 'Copper kettle');
});

it('highlights the matching words', async () => {
  const tags = { highlightPreTag: '[', highlightPostTag: ']' };
  const { hits } = await search({ query: 'lantern', ...tags });
  assert.equal(hits[0]._highlightResult.name.value, 'Copper [lantern]');
});

it('counts text, numeric and nested facets', async () => {
  const { facets, facets_stats } = await search({ facets: ['brand', 'price', 'colour'] });
  assert.deepEqual(facets.brand, { Hearth: 2, Forge: 1 });
  assert.deepEqual(facets.colour, { red: 2, blue: 1 });
  assert.deepEqual(facets_stats.price, { min: 25, avg: 45, max: 70, sum: 135 });
});

it('filters and pages', async () => {
  const filters = { facetFilters: [['brand:Hearth'], ['colour:red']] };
  const second = await search({ ...filters, hitsPerPage: 1, page: 1 });
  assert.deepEqual([names(second), second.nbHits, second.nbPages], [['Copper lantern'], 2, 2]);
  const cheap = await search({ ...filters, numericFilters: ['price<=50'] });
  assert.deepEqual(names(cheap), ['Copper kettle']);
});

it('searches the values of a facet', async () => {
  const params = { facetName: 'brand', facetQuery: 'he' };
  const { results } = await searchkit.handleInstantSearchRequests([
    { indexName, type: 'facet', params },
  ]);
  assert.deepEqual(
    results[0].facetHits.map(({ value, count }) => [value, count]),
    [['Hearth', 2]],
  );
});
