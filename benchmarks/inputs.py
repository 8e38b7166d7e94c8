"""Seeded inputs. At scale 1 each is about 300 MB."""

import gzip
import io
import struct
import time
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

FOLDER = Path(__file__).parent.absolute() / "data"
LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz" * 4 + "éèà"))


def _parts(total, step=1_000_000):
    return [min(step, total - start) for start in range(0, total, step)]


def _label(prefix, numbers, digits):
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(digits)


def words(file, rng, scale, letters=LETTERS):
    """48 M words, 200 k distinct, Zipf-distributed, some with accents or a capital."""
    vocabulary = {}
    while len(vocabulary) < min(200_000, 48_000_000 * scale):
        longest = 4 if len(vocabulary) < 100 else 9
        vocabulary["".join(rng.choice(letters, rng.integers(2, longest + 1)))] = None
    spelled = pl.Series([*vocabulary, *(word.capitalize() for word in vocabulary)])
    weights = 1 / np.arange(1, len(vocabulary) + 1)
    for lines in _parts(int(4_000_000 * scale), 250_000):
        picks = rng.choice(len(vocabulary), (12, lines), p=weights / weights.sum())
        picks[0] += len(vocabulary)
        table = pl.DataFrame({str(place): spelled.gather(column) for place, column in enumerate(picks)})
        table.write_csv(file, include_header=False, separator=" ")


def _sales(file, rng, scale, hot):
    done = 0
    for rows in _parts(int(8_000_000 * scale)):
        stores = np.where(rng.random(rows) < hot, 42, rng.integers(0, 5000, rows))
        table = {
            "id": np.arange(done, done + rows),
            "day": np.datetime64("2026-01-01") + rng.integers(0, 365, rows),
            "store": _label("s", stores, 4),
            "product": _label("p", rng.integers(0, 20_000, rows), 5),
            "quantity": rng.integers(1, 10, rows),
            "amount": rng.integers(100, 20_000, rows) / 100,
        }
        pl.DataFrame(table).write_csv(file, include_header=not done, float_precision=2)
        done += rows


def sales(file, rng, scale):
    """8 M rows of 6 columns, over 5 k stores."""
    _sales(file, rng, scale, hot=0)


def skewed_sales(file, rng, scale):
    """The same, with 64% of the rows in one store."""
    _sales(file, rng, scale, hot=0.64)


def stores(file, rng, scale):
    """A city for each of the 5 k stores."""
    table = {"store": _label("s", np.arange(5000), 4), "city": _label("city", rng.integers(0, 300, 5000), 3)}
    pl.DataFrame(table).write_csv(file, include_header=False)


def orders(file, rng, scale):
    """4 M rows of an order's number and a label, each number once, in random order."""
    rows = int(4_000_000 * scale)
    table = {
        "order": _label("o", rng.permutation(rows), 7),
        "label": _label("x", rng.integers(0, 10**6, rows), 6),
    }
    pl.DataFrame(table).write_csv(file, include_header=False)


def events(file, rng, scale):
    """4 M events of about 795 k users, over one day."""
    for rows in _parts(int(4_000_000 * scale)):
        table = {
            "user": _label("u", rng.integers(0, max(2, int(800_000 * scale)), rows), 6),
            "time": 1_767_225_600 + rng.integers(0, 86_400, rows),
            "page": _label("/products/", rng.integers(0, 5000, rows), 4),
            "ms": rng.integers(5, 2000, rows),
        }
        pl.DataFrame(table).write_ndjson(file)


def web_log(file, rng, scale):
    """2 M lines in Apache's combined format."""
    agents = [
        "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0",
        "Googlebot/2.1",
        "Mozilla/5.0 (iPhone) Safari/605.1",
    ]
    for second, (ip, page, size, roll) in enumerate(
        rng.integers(0, 50_000, (int(2_000_000 * scale), 4)).tolist()
    ):
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(1_767_225_600 + second // 20))
        path, status = (
            f"/{['shop', 'blog', 'café'][page % 3]}/{page}?ref={roll % 9}",
            [200, 200, 304, 404, 500][roll % 5],
        )
        request = f'10.0.{ip >> 8}.{ip & 255} - - [{stamp}] "GET {path} HTTP/1.1" {status} {size if roll % 7 else "-"}'
        file.write(f'{request} "https://site{roll % 40}.example/" "{agents[roll % 3]}"\n'.encode())


def lines(file, rng, scale):
    """3 M lines of 100 bytes: a random key of 10 characters, a serial number and filler."""
    done = 0
    for rows in _parts(int(3_000_000 * scale)):
        table = np.empty((rows, 100), np.uint8)
        table[:, :10] = rng.integers(48, 123, (rows, 10))
        table[:, 10:20] = 48 + np.arange(done, done + rows)[:, None] // 10 ** np.arange(9, -1, -1) % 10
        table[:, 20:] = np.repeat(rng.integers(65, 91, (rows, 20), np.uint8), 4, axis=1)
        table[:, 99] = ord("\n")
        file.write(table.tobytes())
        done += rows


def _text_of(maker, rng, scale):
    maker(file := io.BytesIO(), rng, scale)
    return file.getvalue()


def non_latin(file, rng, scale):
    """Words of Cyrillic, Greek and Chinese letters."""
    words(file, rng, scale * 0.55, np.array(list("абвгдежзиклмнопрстуфхцчшαβγδεζηθλμ中文数据处理分析")))


def paragraphs(file, rng, scale):
    found = _text_of(words, rng, scale).splitlines()
    file.writelines(b"\n".join(found[at : at + 6]) + b"\n\n" for at in range(0, len(found), 6))


def pages(file, rng, scale):
    """Pages of 240 words."""
    found = _text_of(words, rng, scale).decode().splitlines()
    texts = [" ".join(found[at : at + 20]) for at in range(0, len(found), 20)]
    pl.DataFrame(
        {"url": _label("https://site.example/", np.arange(len(texts)), 7), "text": texts}
    ).write_ndjson(file)


def wide(file, rng, scale):
    """100 columns of numbers."""
    cells = rng.integers(0, 1000, (100, max(2, int(750_000 * scale))))
    pl.DataFrame({f"c{number}": column for number, column in enumerate(cells)}).write_csv(file)


def nested(file, rng, scale):
    """Orders, each with a customer and a list of items."""
    for number, (city, price, count) in enumerate(
        rng.integers(1, 3000, (int(1_500_000 * scale), 3)).tolist()
    ):
        items = [
            {"sku": f"p{price + at}", "price": price / 4, "count": at + 1} for at in range(1 + count % 4)
        ]
        order = {"id": number, "customer": {"name": f"u{count}", "city": f"city{city}"}, "items": items}
        file.write(msgspec.json.encode(order) + b"\n")


def matrix(file, rng, scale):
    """15 M cells, 15 to a row, in 100,000 columns."""
    for part, rows in enumerate(_parts(int(15_000_000 * scale))):
        i, j = (rng.integers(0, max(2, int(min(size, 1e6 * scale))), rows) for size in (1e6, 1e5))
        table = pl.DataFrame({"i": i, "j": j, "value": rng.random(rows)})
        table.write_csv(file, include_header=not part, float_precision=4)


def events_gzip(file, rng, scale):
    file.write(gzip.compress(_text_of(events, rng, scale), 1))


def sales_parquet(file, rng, scale):
    pl.read_csv(_text_of(sales, rng, scale)).write_parquet(file)


def pairs(file, rng, scale):
    file.writelines(line[:10] + b"\t" + line[10:] for line in io.BytesIO(_text_of(lines, rng, scale)))


def sequence(file, rng, scale):
    file.write(b"SEQ\6" + b"\x19org.apache.hadoop.io.Text" * 2 + bytes(6) + (sync := b"0123456789abcdef"))
    for number, line in enumerate(io.BytesIO(_text_of(lines, rng, scale)), 1):
        file.write(struct.pack(">ii", 101, 11) + b"\x0a" + line[:10] + b"\x59" + line[10:99])
        file.write(b"" if number % 1000 else b"\xff" * 4 + sync)


def folder(file, rng, scale):
    """Files of 100 KB, in the place of the one file."""
    (path := Path(file.name)).unlink()
    path.mkdir()
    text = _text_of(words, rng, scale)
    for at in range(0, len(text), 100_000):
        (path / f"{at:010}").write_bytes(text[at : at + 100_000])


def make(maker, suffix, scale=1, seed=1):
    """The input's path. It is made once, and kept."""
    path = FOLDER / f"{maker.__name__}-{scale:g}-{seed}{suffix}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with open(partial := path.with_suffix(".partial"), "wb") as file:
            maker(file, np.random.default_rng(seed), scale)
        partial.rename(path)
    return path
