import numpy as np

from vedette.support.threads import run_in_chunks


def test_nested_run_in_chunks_processes_each_item_once():
    counts = np.zeros((64, 10), int)

    def process_rows(rows):
        def process_columns(columns):
            counts[rows, columns] += 1

        run_in_chunks(process_columns, 10, 3, thread_count=2)

    run_in_chunks(process_rows, 64, 1, thread_count=2)
    assert (counts == 1).all()
