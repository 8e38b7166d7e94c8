"""Count the words in text files.

mapfold run examples/wordcount.py examples/data/phrases.txt --min-length 4
"""

import mapfold as mf


def job(*books, min_length: int = 1):
    def words(line):
        for word in line.lower().split():
            if len(word) >= min_length:
                yield word, 1

    return mf.read_text(books).flat_map(words).reduce_by_key(mf.Sum())
