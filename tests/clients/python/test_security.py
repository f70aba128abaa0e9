"""Tests the official client over TLS, with a password and an API key, on its own node."""

import os
import subprocess
import tempfile
import unittest

import elasticsearch
from elasticsearch import Elasticsearch, helpers

PAWL = os.path.abspath(os.environ["PAWL"])
PASSWORD = "with: spaces, too"


class SecurityTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        certs = [PAWL, "certs", "--out", ".", "n0=localhost"]
        subprocess.run(certs, cwd=directory.name, check=True, capture_output=True)
        flags = "--supervised --data data --http 127.0.0.1:0 --transport 127.0.0.1:0"
        flags += " --tls-cert n0.crt --tls-key n0.key --tls-ca ca.crt"
        node = subprocess.Popen(
            [PAWL, "node", *flags.split()],
            cwd=directory.name,
            env={"PAWL_ADMIN_PASSWORD": PASSWORD},
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(node.communicate)
        self.url = next(w for w in node.stderr.readline().split() if "https://" in w)
        self.ca_cert = os.path.join(directory.name, "ca.crt")

    def client(self, **credentials):
        client = Elasticsearch(self.url, ca_certs=self.ca_cert, **credentials)
        self.addCleanup(client.close)
        return client

    def test_a_key_works_within_its_role_until_it_is_invalidated(self):
        admin = self.client(basic_auth=("admin", PASSWORD))
        role = {"indices": [{"names": ["shop-*"], "privileges": ["read", "write"]}]}
        key = admin.security.create_api_key(
            name="shop", expiration="1d", role_descriptors={"shop": role}
        )
        shop = self.client(api_key=key["encoded"])
        items = [{"_index": "shop-1", "_id": n, "left": n} for n in range(2000)]
        self.assertEqual(helpers.bulk(shop, items), (2000, []))
        shop.update(index="shop-1", id="7", script={"source": "ctx._source.left--"})
        self.assertEqual(shop.get_source(index="shop-1", id="7")["left"], 6)
        self.assertEqual(len(list(helpers.scan(shop, index="*"))), 2000)
        with self.assertRaises(elasticsearch.AuthorizationException):
            shop.index(index="payroll", document={})
        pair = self.client(api_key=(key["id"], key["api_key"]))
        self.assertEqual(pair.security.authenticate()["api_key"]["name"], "shop")

        admin.security.invalidate_api_key(ids=[key["id"]])
        for client in shop, self.client():
            with self.assertRaises(elasticsearch.AuthenticationException):
                client.info()


if __name__ == "__main__":
    unittest.main(warnings="ignore")
