"""Phoenix: the GraphQL API of its UI, its REST API, and the dataframes of its client."""

import re

from freshspan.proxy.reading.exchange import Route
from freshspan.proxy.reading.phoenix import dataframes, graphql_api, rest_api, searches

ROUTES: tuple[Route, ...] = (
    (("GET", "POST"), re.compile(r"/graphql$"), graphql_api.plan),
    (("GET",), rest_api.PATH, rest_api.plan),
    (("GET",), re.compile(r"/v1/projects/[^/]+/(traces|sessions)$"), searches.plan_rest),
    (("GET", "POST"), re.compile(r"/v1/spans$"), dataframes.plan),
)
