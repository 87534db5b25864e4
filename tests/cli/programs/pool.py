"""A pool whose workers make 200 ranges, and leave by _exit."""

import multiprocessing

import nvtx


def work(_):
    with nvtx.annotate("task"):
        pass


if __name__ == "__main__":
    pool = multiprocessing.get_context("fork").Pool(4)
    pool.map(work, range(200))
    pool.close()
    pool.join()
