import functions as f
import polars as pl

BASKET = pl.col("quantity") * pl.col("amount")


def lines(source):
    return pl.scan_csv(
        source, has_header=False, separator="\x01", quote_char=None, schema={"line": pl.String}
    )


def save(table, output):
    table.sink_csv(output, separator="\t", include_header=False, quote_style="never")


def wordcount(source, output):
    words = lines(source).select(pl.col("line").str.to_lowercase().str.split(" ").explode())
    save(words.group_by("line").len(), output)


def mean(source, output):
    save(pl.scan_csv(source).select("store", BASKET).group_by("store").mean(), output)


def median(source, output):
    save(pl.scan_csv(source).select("store", BASKET).group_by("store").median(), output)


def sessions(source, output):
    gaps = pl.col("time").sort().diff() > f.GAP
    save(pl.scan_ndjson(source).group_by("user").agg(gaps.sum() + 1), output)


def sort(source, output):
    save(lines(source).sort(pl.col("line").str.slice(0, 10), maintain_order=True), output)


f.main(globals())
