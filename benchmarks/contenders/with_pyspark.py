import json
import operator
import os
import statistics
import sys

import functions as f
from pyspark import SparkConf, SparkContext

os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
context = SparkContext.getOrCreate(
    SparkConf().setMaster("local[*]").setAppName("benchmark").setAll(settings.items())
)
context.addPyFile(f.__file__)


def save(pairs, output):
    pairs.map(f.tab_line).saveAsTextFile(output)


def baskets(source):
    return context.textFile(source).filter(f.is_row).map(f.basket_of_line)


def wordcount(source, output):
    save(context.textFile(source).flatMap(f.words).reduceByKey(operator.add), output)


def mean(source, output):
    totals = baskets(source).aggregateByKey(
        (0.0, 0), lambda a, x: (a[0] + x, a[1] + 1), lambda a, b: (a[0] + b[0], a[1] + b[1])
    )
    save(totals.mapValues(lambda total: total[0] / total[1]), output)


def median(source, output):
    save(baskets(source).groupByKey().mapValues(statistics.median), output)


def sessions(source, output):
    save(
        context.textFile(source).map(json.loads).map(f.visit).groupByKey().mapValues(f.count_sessions), output
    )


def sort(source, output):
    context.textFile(source).sortBy(f.sort_key).saveAsTextFile(output)


def join_small(sales, stores, output):
    """A broadcast, which is what a Spark user would write. It gives no key order."""
    cities = context.broadcast(context.textFile(stores).map(f.cells).collectAsMap())
    joined = baskets(sales).map(lambda pair: (pair[0], (pair[1], cities.value[pair[0]])))
    joined.map(f.joined_line).saveAsTextFile(output)


def join_large(left, right, output):
    joined = context.textFile(left).map(f.cells).join(context.textFile(right).map(f.cells))
    joined.map(f.joined_line).saveAsTextFile(output)


if __name__ == "__main__":
    f.main(globals())
    context.stop()
