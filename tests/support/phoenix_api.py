"""Ask a real Phoenix through its GraphQL API."""

import secrets

import requests


def graphql(backend, query, **variables):
    reply = requests.post(f"{backend.url}/graphql", json={"query": query, "variables": variables}).json()
    assert "errors" not in reply, reply["errors"]
    return reply["data"]


def new_dataset(backend, name=None):
    mutation = "mutation ($name: String!) {createDataset(input: {name: $name}) {dataset {id}}}"
    return graphql(backend, mutation, name=name or secrets.token_hex(8))["createDataset"]["dataset"]["id"]


def examples_of(backend, dataset):
    fields = "examples(first: 1000) {edges {node {span {spanId} revision {input output metadata}}}}"
    node = graphql(backend, f"query ($id: ID!) {{node(id: $id) {{... on Dataset {{{fields}}}}}}}", id=dataset)
    return [edge["node"] for edge in node["node"]["examples"]["edges"]]
