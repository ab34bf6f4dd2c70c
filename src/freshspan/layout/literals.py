"""The text of regular expressions for string literals, with their quotes.

The next character always decides the way, so a match that fails takes linear time too. For a pattern over
bytes, use `JSON_STRING.encode()`.
"""

#: A JSON string up to its closing quote, for text that may have been cut short.
OPEN_JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*'
JSON_STRING = OPEN_JSON_STRING + '"'
#: A string in a `repr`, which has either kind of quote.
PYTHON_STRING = JSON_STRING.replace('"', "'") + "|" + JSON_STRING
