import duckdb
import functions as f

LINES = "read_csv($1, header=false, delim=e'\\x01', quote='', escape='', columns={'line': 'text'})"


def save(query, source, output):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(
        f"copy ({query}) to $2 (format csv, header false, delimiter '\t', quote '')", [source, output]
    )


def wordcount(source, output):
    words = f"select unnest(string_split(lower(line), ' ')) as word from {LINES}"
    save(f"select word, count(*) from ({words}) group by word", source, output)


def mean(source, output):
    save("select store, avg(quantity * amount) from read_csv($1) group by store", source, output)


def median(source, output):
    save("select store, median(quantity * amount) from read_csv($1) group by store", source, output)


def sessions(source, output):
    gaps = "select user, time - lag(time) over (partition by user order by time) as gap from read_ndjson($1)"
    save(f"select user, 1 + count(*) filter (gap > {f.GAP}) from ({gaps}) group by user", source, output)


def sort(source, output):
    save(f"select line from {LINES} order by line[:10]", source, output)


f.main(globals())
