import json

import pytest

from nodeproof.site.loader import parse_extra_variables
from nodeproof.site.templates.scalars import to_json

VARIABLES = "{cuda: 12.10, n: 8, flag: no, nets: [a, b], card: {name: mlx5_0}, range: 1-2, nothing: null}"
WEAKEST_FIRST = [
    "role",
    "inline all",
    "inline parent",
    "inline child",
    "inventory/group_vars/all.yml",
    "playbooks/group_vars/all.yml",
    "inventory/group_vars/zone.yml",
    "inventory/group_vars/compute.yml",
    "playbooks/group_vars/zone.yml",
    "playbooks/group_vars/compute.yml",
    "inline host",
    "inventory/host_vars/cn01.yml",
    "playbooks/host_vars/cn01.yml",
    "play",
    "extra",
]


def motd(text, variables=VARIABLES):
    return f"vars: {variables}\nfiles:\n  /etc/motd:\n    content: {json.dumps(text)}\n"


def content(specs):
    return specs["files"]["/etc/motd"].text


@pytest.mark.parametrize("strongest", WEAKEST_FIRST)
def test_precedence(bench, strongest):
    places = WEAKEST_FIRST[: WEAKEST_FIRST.index(strongest) + 1]

    def inline(place):
        return f"x='{place}'" if place in places else ""

    files = {place: f"x: {place}" for place in places if "/" in place}
    files["inventory/hosts"] = f"""
        [compute]\ncn01 {inline("inline host")}\n[zone:children]\ncompute
        [compute:vars]\n{inline("inline child")}
        [zone:vars]\n{inline("inline parent")}
        [all:vars]\n{inline("inline all")}
    """
    files["playbooks/site.yml"] = f"- hosts: all\n  roles: node\n  vars: {'{x: play}' if 'play' in places else ''}"
    extra = ["x=extra"] if "extra" in places else []
    assert content(bench.specs(motd("{{ x }}", "{x: role}"), files, extra_variables=extra)) == strongest


def test_role_defaults_merge_and_reach_the_parent(bench):
    files = {"roles/base.yml": motd("{{ card.name }} {{ card.port }}", "{card: {name: a, port: 1}}")}
    assert content(bench.specs("extends: base\nvars: {card: {name: b}}", files)) == "b 1"


@pytest.mark.parametrize("source", ["role", "default", "yaml", "ini", "host line", "extra"])
def test_scalars_stay_as_typed(bench, source):
    values = {"cuda": "12.10", "driver": "550.90", "mode": "0644", "word": "no"}
    as_yaml = "{" + ", ".join(f"{name}: {value}" for name, value in values.items()) + "}"
    pairs = [f"{name}={value}" for name, value in values.items()]
    role = "gpu: {{cuda: {cuda}, driver: {driver}}}\nfiles: {{/etc/motd: {{mode: {mode}, content: {word}}}}}".format(
        **(values if source == "role" else {name: f'"{{{{ {name} }}}}"' for name in values})
    )
    files = {
        "yaml": {"group_vars/all.yml": as_yaml},
        "ini": {"inventory/more": "\n".join(["[all:vars]", *pairs])},
        "host line": {"inventory/more": " ".join(["cn[01-02],head", *pairs])},
    }.get(source, {})
    role += f"\nvars: {as_yaml}" if source == "default" else ""
    specs = bench.specs(role, files, extra_variables=pairs if source == "extra" else [])
    assert (str(specs["gpu"].cuda), str(specs["gpu"].driver)) == ("12.10", "550.90")
    assert (specs["files"]["/etc/motd"].mode, content(specs)) == (0o644, "no")


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (">={{ cuda }}", ">=12.10"),
        ("{{ [cuda, n] | join(' ') }}", "12.10 8"),
        ("{{ n * 2 }}", "16"),
        ("{{ n -}}", "8"),
        ("{{ 'a' if flag else 'b' }}", "b"),
        ("{{ 'a' if flag }}", ""),
        ("{{ 'yes' | bool }} {{ flag is false }}", "True True"),
        ("{{ range }}", "1-2"),
        ("={{ nothing }}", "="),
        ("{{ absent | default(card.name) }}", "mlx5_0"),
        ("={{ nets | map('upper') }}", "=['A', 'B']"),
        ("{{ [n, flag, nets] | tojson }}", '[8, false, ["a", "b"]]'),
        (
            "{{ inventory_hostname }} {{ group_names | join }} {{ groups.compute | join(',') }}",
            "cn01 compute cn01,cn02",
        ),
        ("{{ hostvars.head.inventory_hostname }} {{ hostvars['head'].get('x', 1) }}", "head 1"),
        ("{% raw %}{{ n }}{% endraw %}", "{{ n }}"),
        ("${#list[@]}", "${#list[@]}"),
    ],
)
def test_templates(bench, template, text):
    files = {"inventory/hosts": "[compute]\ncn[01-02]\n[login]\nhead"}
    assert content(bench.specs(motd(template), files)) == text


def test_an_ini_word_is_text_and_a_flag(bench):
    role = motd("{{ x == 'no' }} {{ 'on' if x else 'off' }} {{ x | bool }} {{ x }}")
    assert content(bench.specs(role, {"inventory/more": "[all:vars]\nx=no"})) == "True off False no"


def test_unused_variables_are_not_evaluated(bench):
    files = {"group_vars/all.yml": 'a: "{{ lookup(1) }}"\nb: !vault x\nc: !unsafe "{{ a }}"'}
    assert content(bench.specs(motd("{{ c }}"), files)) == "{{ a }}"


def test_a_template_file_is_rendered_for_each_host(bench):
    files = {"templates/motd.j2": "{% include 'name.j2' %}!\n", "templates/name.j2": "{{ inventory_hostname }}"}
    targets = bench.load("files: {/etc/motd: {template: motd.j2}}", files).targets
    assert [content(target.role.specs) for target in targets.values()] == ["head!\n", "cn01!\n", "cn02!\n"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ cudaa }}", "the variable 'cudaa' is undefined for head; did you mean 'cuda'?"),
        ("={{ [absent] }}", "'absent' is undefined"),
        ("{% if absent %}{% endif %}", "'absent' is undefined"),
        ("{{ card.nmae }}", "nmae"),
        ("{{ hostvars.cn09.x }}", "hostvars has no 'cn09'"),
        ("{{ n", "bad template"),
        ("{{ n | nofilter }}", "nofilter"),
        ("{{ n / 0 }}", "division by zero"),
        ("{{ 'ture' | bool }}", "neither true nor false"),
        ("={{ card.keys }}", "not a value"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ cycler.__init__.__globals__ }}", "unsafe"),
        ("{{ nets.append(1) }}", "unsafe"),
        ("{{ hostvars.head.render_file('playbooks/site.yml') }}", "hostvars has no 'render_file'"),
        ("{{ (hostvars | attr('make'))('head', {}, {}) }}", "make"),
        ("{% include '../playbooks/site.yml' %}", "../playbooks/site.yml"),
    ],
)
def test_a_bad_template_is_refused_at_its_line(bench, template, cause):
    message = bench.refusal(motd(template))
    assert message.startswith("roles/node.yml:4: ")
    assert cause in message


def test_a_template_file_must_be_in_the_site(bench, tmp_path):
    assert "no template" in bench.refusal(f"files: {{/etc/motd: {{template: {tmp_path}/playbooks/site.yml}}}}")


@pytest.mark.parametrize(
    ("argument", "variables"),
    [
        ("a=1 b=two", {"a": 1, "b": "two"}),
        ("range=2048 65000", {"range": "2048 65000"}),
        ("a='x y' b=\"z\"", {"a": "x y", "b": "z"}),
        ("a=1 b={{ a }}", {"a": 1, "b": "{{ a }}"}),
        ("a==mlx5_0", {"a": "=mlx5_0"}),
        ("a=it's", {"a": "it's"}),
        ("a=x\\y", {"a": "x\\y"}),
        ("a=[x, y] b=", {"a": ["x", "y"], "b": ""}),
        ('{"a": null}', {"a": None}),
        ("@more.yml", {"a": "12.10"}),
    ],
)
def test_extra_variables(bench, argument, variables):
    bench.write({"more.yml": "a: 12.10"})
    assert to_json(parse_extra_variables([argument])) == variables


def test_a_template_file_that_has_changed_is_read_again_by_the_next_load(bench):
    for text in ("one", "two"):
        assert bench.specs("files: {/a: {template: a}}", {"templates/a": text})["files"]["/a"].text == text
