"""What `validate` and `check` say of manifests."""

from tests.support.contracts import unowned_text
from tests.support.evolution import manifest_text, topic_text


def test_validate_on_a_folder_finds_a_manifest_that_does_not_hold(cli, write):
    write("all/c.yaml", unowned_text("amount: {type: integer}", name="sales"))
    for use, of, likely in (("fields: [amuont]", "sales", "amount"), ("", "Sales", "sales")):
        write("all/readers/r.yaml", manifest_text(use, of=of))
        done = cli("validate", "all")
        assert (done.code, f'did you mean "{likely}"' in done.out) == (1, True)
        assert "FAIL all/readers/r.yaml" in done.out
    write("all/readers/r.yaml", manifest_text("fields: [amount]", of="sales"))
    assert cli("validate", "all").code == 0


def test_check_names_the_event_types_that_the_consumer_does_not_read(cli, write):
    files = write("r.ndjson", '{"type":"y"}\n'), "-c", write("c.yaml", topic_text("m: x, n: y"))
    done = cli("check", *files, "--as-consumer", write("m.yaml", manifest_text("model: m")))
    assert (done.code, 'model "n" were not judged' in done.out) == (0, True)


def test_the_pre_commit_hook_may_name_a_file_of_types(cli, write):
    done = cli("validate", write("types.yaml", "types: {code: {type: string}}"))
    assert (done.code, "skipped types.yaml" in done.err) == (0, True)
