"""The travelling salesman: distances, files, 2-opt and ant colonies."""

import itertools

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from exporting import assert_exports

import evojax_core as evo
from evojax_core import problems

CLEAN = """\
NAME : four
TYPE : TSP
DIMENSION : 4
EDGE_WEIGHT_TYPE : EUC_2D
NODE_COORD_SECTION
1 0 0
2 30 0
3 30 40.6
4 0 10
EOF
"""
MATRIX = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]])
LAYOUTS = {
    "FULL_MATRIX": "9 1 2 3 1 9 4 5\n2 4 9 6 3 5 6 9",
    "UPPER_ROW": "1 2 3\n4 5\n6",
    "LOWER_ROW": "1 2 4 3 5 6",
    "UPPER_DIAG_ROW": "0 1 2 3 0 4 5 0 6 0",
    "LOWER_DIAG_ROW": "0 1 0 2 4 0 3 5 6 0",
    "UPPER_COL": "1 2 4 3 5 6",
    "LOWER_COL": "1 2 3 4 5 6",
    "UPPER_DIAG_COL": "0 1 0 2 4 0 3 5 6 0",
    "LOWER_DIAG_COL": "0 1 2 3 0 4 5 0 6 0",
}


@pytest.fixture
def read(tmp_path):
    def reader(text, reading=problems.tsplib):
        (tmp_path / "file.tsp").write_bytes(text.encode() if isinstance(text, str) else text)
        return reading(tmp_path / "file.tsp")

    return reader


def test_metrics_round_each_edge_as_tsplib_does():
    def distance(metric, *cities):
        return problems.tsp(cities, metric=metric).space.distances[0, 1]

    assert [distance(m, (0, 0), (1.5, 2)) for m in (None, "EUC_2D")] == [2.5, 3]
    assert [distance(m, (0, 0), (10, 1)) for m in ("EUC_2D", "CEIL_2D", "ATT")] == [10, 11, 4]
    # 50 minutes of arc are 92.8 km, on either side of the equator.
    assert [distance("GEO", (0, 0), (north, 0)) for north in (0.5, -0.5)] == [93, 93]


def test_lengths_are_exact_past_32_bits():
    for edge in (2**24 + 1, 2**40 + 1):
        assert problems.tsp(distances=np.full((3, 3), edge)).evaluate([0, 2, 1]) == 3 * edge


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_a_matrix(read, layout):
    head = f"DIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {layout}\n"
    problem = read(f"{head}EDGE_WEIGHT_SECTION\n{LAYOUTS[layout]}")
    np.testing.assert_array_equal(problem.space.distances, MATRIX)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.lower(),
        CLEAN.replace(" : ", ":").replace(" ", " \t ").replace("\n", " \n\n"),
        CLEAN.replace("\nEOF\n", ""),
        CLEAN.replace("1 0 0\n2 30 0", "2 3.0e+01 0\n1 0 0").replace("SECTION", "SECTION :"),
        ("COMMENT : Grötschel\nCOMMENT : twice\n" + CLEAN + "a note").encode("latin-1"),
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text).evaluate([0, 1, 2, 3]) == 30 + 41 + 43 + 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN[: CLEAN.index("4 0 10")],
            "line 8: .* 3 entries.*line 3 needs 4. The file is cut off",
        ),
        (CLEAN[: CLEAN.index(" 10")], "line 9: .*2 numbers"),
        (CLEAN[: CLEAN.index("NODE")], "line 4: .*no NODE_COORD_SECTION"),
        (CLEAN.replace(": 4", ": 3"), "line 9: .*DIMENSION is wrong"),
        (CLEAN.replace(": 4", ": four"), "line 3: .*not an integer"),
        (CLEAN.replace(": 4", ": 4000000000"), "line 3: .*10,000 cities"),
        (CLEAN.replace("EUC_2D", "XRAY1"), "line 4: .*not supported. Use EUC_2D"),
        (CLEAN.replace(": TSP", ": CVRP"), "line 2: .*not supported"),
        (CLEAN.replace("40.6", "40,6"), "line 8: .*not all numbers"),
        (CLEAN.replace("3 30", "2 30"), "line 8: city 2 is repeated"),
        (CLEAN.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "line 10: .*not supported"),
        ("", "no EDGE_WEIGHT_TYPE"),
    ],
)
def test_bad_files_name_their_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_tour_file_and_its_plot(read):
    problem = read(CLEAN)
    tour = read("TOUR_SECTION\n1 3\n2\n4\n-1\nEOF", problems.tsplib_tour)
    assert problems.plot_tour(problem, tour).lines[0].get_xdata().tolist() == [0, 30, 30, 0, 0]
    assert tour.tolist() == [0, 2, 1, 3]
    plt.close("all")


def length(distances, tour):
    return distances[tour, np.roll(tour, -1)].sum()


@pytest.mark.parametrize("symmetric", [True, False])
def test_two_opt_leaves_no_reversal_that_helps(symmetric, key):
    distances = np.random.default_rng(0).integers(1, 100, (14, 14))
    space = evo.Tour(distances + distances.T if symmetric else distances)
    starts = space.sample(key, 10)
    improve = jax.vmap(lambda tour: evo.learning.TwoOpt(13).improve(key, tour, None, space))
    tours, moves = jax.device_get(jax.jit(improve)(starts))
    assert (moves > 0).all()
    for tour in tours:
        assert sorted(tour) == list(range(14))
        for i, j in itertools.combinations(range(1, 15), 2):
            other = np.concatenate([tour[:i], tour[i:j][::-1], tour[j:]])
            assert length(space.distances, other) >= length(space.distances, tour)


def test_ants_choose_by_pheromone_and_distance(key):
    space = evo.Tour(MATRIX)
    colony = evo.AntColony(population_size=40_000, alpha=2, beta=1)
    state = colony.init(space, evo.Population(space.blank(0), np.zeros(0, np.int32)), key)
    state = jax.tree.map(lambda x: x.at[0, 3].set(3) if x.shape == (4, 4) else x, state)
    tours = np.asarray(jax.jit(lambda space: colony.ask(space, state, key)[0])(space))
    fractions = np.bincount(tours[tours[:, 0] == 0, 1]) / (tours[:, 0] == 0).sum()
    np.testing.assert_allclose(fractions, np.array([0, 1, 1 / 2, 9 / 3]) / 4.5, atol=0.015)


def test_ant_system_lays_pheromone_by_length(key):
    space = evo.Tour(MATRIX + np.tri(4, dtype=int))
    colony = evo.AntColony(variant="ant-system", evaporation=0.25).fitted(space)
    ants = evo.Population(np.int32([[0, 1, 2, 3], [0, 1, 3, 2]]), np.int32([10, 20]))
    state = colony.init(space, evo.Population(space.blank(0), np.zeros(0, np.int32)), key)

    def updated_pheromone(ants):
        return colony.tell(space, state, ants, key).pheromone

    pheromone = jax.jit(updated_pheromone)(ants)
    np.testing.assert_allclose(pheromone[[0, 1, 1, 1], [1, 2, 3, 0]], [1.5, 1.25, 1, 0.75])
    assert_exports(
        lambda *evaluation: updated_pheromone(evo.Population(*evaluation)),
        (ants.genomes, ants.costs),
        ["cuda"],
    )


@pytest.mark.parametrize(
    "method", [evo.AntColony(), evo.Lamarckian(evo.GA(population_size=30))], ids=repr
)
def test_the_shortest_tour_of_a_lattice_is_found(method):
    cities = np.random.default_rng(0).permutation(10 * np.indices((6, 7)).reshape(2, -1).T)
    problem = problems.tsp(cities, metric="EUC_2D", optimum=420)
    result = evo.run(method, problem, generations=100, tolerance=0, runs=3)
    assert [length(problem.space.distances, tour) for tour in result.best.solution] == [420] * 3
    assert (result.evaluations > 60 * result.generations).all()
