import base64
import json
import re
import zlib


def page_data(file):
    """What the scripts of a page of `show` are given."""
    packed = re.search(r'<script id="data"[^>]*>([^<]*)', file.read_text())[1]
    return json.loads(zlib.decompress(base64.b64decode(packed)))
