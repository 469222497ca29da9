"""Recording by hand, with injected events and no display."""

import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_adversarial import Demonstrations, record_human
from sb3_adversarial.cli.main import main
from sb3_adversarial.recording.growing_file import GrowingFile
from tests.cartpole import n_impossible
from tests.tasks import Match, Noise

pygame = pytest.importorskip("pygame")
Event = pygame.event.Event


def down(key):
    return [Event(pygame.KEYDOWN, key=key)]


def up(key):
    return [Event(pygame.KEYUP, key=key)]


def tap(key):
    return down(key) + up(key)


def stick(axis, value):
    return [Event(pygame.JOYAXISMOTION, axis=axis, value=value)]


def button(number):
    return [Event(kind, button=number) for kind in (pygame.JOYBUTTONDOWN, pygame.JOYBUTTONUP)]


START, DISCARD, FINISH, QUIT = map(tap, (pygame.K_RETURN, pygame.K_BACKSPACE, pygame.K_TAB, pygame.K_ESCAPE))
LEFT, RIGHT, UP = pygame.K_LEFT, pygame.K_RIGHT, pygame.K_UP


class Walk(gym.Env):
    """Counts episodes and steps in one array, which it updates in place. It terminates after ``length`` steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = spaces.Box(0, 99, (2,))

    def __init__(self, action_space=None, length=3, render_mode="rgb_array"):
        self.action_space = spaces.Discrete(4) if action_space is None else action_space
        self.length, self.render_mode, self.obs = length, render_mode, np.float32([0, 0])

    def reset(self, *, seed=None, options=None):
        self.obs[:] = self.obs[0] + 1, 0
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.obs[1] += 1
        return self.obs, 2.0, self.obs[1] == self.length, False, {}

    def render(self):
        return np.full((4, 6, 3), [10 * self.obs[1], 0, 200], np.uint8)


@pytest.fixture
def player(monkeypatch, tmp_path):
    """Posts the next events of its ``script`` after each frame, in place of the wait, and then closes the window."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    player = SimpleNamespace(script=[], paces=[], colours=[])

    def tick(pace):
        player.paces.append(pace)
        player.colours.append(tuple(pygame.display.get_surface().get_at((300, 200)))[:3])
        events = player.script.pop(0) if player.script else [Event(pygame.QUIT)]
        for event in events() or [] if callable(events) else events:
            pygame.event.post(event)

    def play(env, *script, **kwargs):
        player.script = list(script)
        return record_human(env, "mine.npz", **kwargs)

    monkeypatch.setattr(pygame.time, "Clock", lambda: SimpleNamespace(tick=tick))
    player.play = play
    return player


def actions(demonstrations):
    return demonstrations.transitions().actions.tolist()


def episode_numbers(path="mine.npz"):
    return Demonstrations.load(path).transitions().obs[::3, 0].tolist()


def test_an_episode_is_what_was_pressed_while_each_frame_was_shown(player):
    played = player.play(Walk(length=5), [], START + down(LEFT), down(UP), up(UP), up(LEFT), tap(RIGHT))
    steps = Demonstrations.load("mine.npz").transitions()
    assert actions(played) == steps.actions.tolist() == [1, 2, 1, 0, 3]
    assert steps.obs[:, 1].tolist() == [0, 1, 2, 3, 4] and steps.next_obs[-1].tolist() == [1, 5]
    assert steps.terminated.tolist() == [False] * 4 + [True] and played.returns.tolist() == [10]
    assert player.colours[:6] == [(red, 0, 200) for red in (0, 0, 10, 20, 30, 40)]


def test_adding_to_a_file_keeps_its_successes(player):
    class Judged(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": action == 1}

    Demonstrations.record(lambda _: 1, Judged(), 2).save("mine.npz")
    assert player.play(Judged(), START, [], [], append=True).successes.tolist() == [True, True, False]


def test_each_episode_is_saved_before_the_next_and_survives_ctrl_c(player):
    def interrupt():
        assert episode_numbers() == [1]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        player.play(Walk(), START, [], [], START, interrupt)
    assert episode_numbers() == [1] and not pygame.display.get_init()


def test_discarding_takes_the_running_episode_or_the_one_just_saved_but_never_two(player):
    whole = START, [], []
    player.play(Walk(), *whole, START, DISCARD, DISCARD, *whole, *whole, DISCARD, DISCARD, *whole, START, QUIT)
    assert episode_numbers() == [1, 3, 5]


def test_discarded_episodes_can_be_recovered_and_are_not_loaded_with_their_folder(player, tmp_path):
    assert player.play(Walk(), START, [], [], DISCARD, START, DISCARD) is None
    assert [path.name for path in tmp_path.iterdir()] == ["mine.npz.discarded"]
    assert Demonstrations.load("mine.npz.discarded").episode_lengths.tolist() == [3, 1]
    player.play(Walk(), START, [], [])
    assert Demonstrations.load(tmp_path).n_episodes == 1


def test_two_sittings_on_one_file_keep_each_others_episodes(player):
    other, elsewhere = GrowingFile("mine.npz", Walk(), append=True), Walk()
    elsewhere.obs[0] = 50

    def other_saves():
        other.add(Demonstrations.record(lambda _: 0, elsewhere, 1))

    whole = START, [], []
    script = other_saves, *whole, other_saves, *whole, other_saves, DISCARD, *whole, *whole
    player.play(Walk(), *script, append=True, n_episodes=3)
    assert episode_numbers() == [51, 1, 53, 55, 3, 4]


def test_a_known_pad_is_read_through_sdls_mapping(player, monkeypatch):
    controllers = pytest.importorskip("pygame._sdl2.controller")
    monkeypatch.setattr(pygame.joystick, "Joystick", lambda _: SimpleNamespace(get_instance_id=lambda: 3))
    monkeypatch.setattr(controllers, "is_controller", lambda _: True)
    monkeypatch.setattr(controllers, "Controller", lambda _: None)

    def press(raw, standard):
        joystick = [Event(kind, button=raw, instance_id=3) for kind in (pygame.JOYBUTTONDOWN, pygame.JOYBUTTONUP)]
        kinds = pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP
        return joystick + [Event(kind, button=standard, instance_id=3) for kind in kinds]

    # A PS4 pad's raw numbers
    options, share = press(6, pygame.CONTROLLER_BUTTON_START), press(4, pygame.CONTROLLER_BUTTON_BACK)
    left, stick_click = press(13, pygame.CONTROLLER_BUTTON_DPAD_LEFT), press(7, pygame.CONTROLLER_BUTTON_LEFTSTICK)
    episode = options, left, stick_click
    played = player.play(Walk(), [Event(pygame.JOYDEVICEADDED, device_index=0)], *episode * 3, share)
    assert episode_numbers() == [1, 2] and actions(played) == [0, 1, 0] * 2


def test_no_button_of_an_unknown_pad_discards(player):
    player.play(Walk(), START, [], [], *map(button, range(7)))
    assert episode_numbers() == [1]


def test_without_has_wrapper_attr_as_in_gymnasium_0_29(player, monkeypatch):
    monkeypatch.delattr(gym.Env, "has_wrapper_attr", raising=False)
    player.play(Walk(), START, [], [])
    assert player.play(Walk(), START, [], [], append=True).n_episodes == 2


def test_pausing_and_finishing_early(player):
    played = player.play(Walk(), FINISH, START, START, [], [], START, FINISH, START, [], [], START, n_episodes=2)
    assert played.episode_lengths.tolist() == [2, 3] and player.script == [START]
    assert played.transitions().terminated.tolist() == [False] * 4 + [True]


def test_slow_motion(player):
    slower, faster = tap(pygame.K_COMMA), tap(pygame.K_PERIOD)
    player.play(Walk(length=4), START, slower * 2, faster * 4, [], speed=0.5)
    assert player.paces[1:4] == pytest.approx([10, 5, 20])


def test_at_speed_zero_it_waits_for_each_key(player):
    script = START, [], down(LEFT), [], tap(pygame.K_q), up(LEFT) + tap(pygame.K_0), [], tap(UP)
    assert actions(player.play(Walk(), *script, speed=0)) == [1, 0, 2]


def test_keys_of_ones_own(player):
    keys = {"A": 0, "space": 2, "a + space": 3, "x": "discard"}
    script = START, tap(pygame.K_x), START + tap(LEFT), down(pygame.K_a), down(pygame.K_SPACE), up(pygame.K_a)
    assert actions(player.play(Walk(length=4), *script, keys=keys)) == [1, 0, 3, 2]


def test_a_gamepad_is_analogue_and_lets_go_when_unplugged(player):
    script = (
        button(7) + stick(0, 0.1),
        stick(0, 0.575),
        stick(1, -1.0),
        [Event(pygame.JOYDEVICEREMOVED)],
        [Event(pygame.JOYHATMOTION, value=(-1, 1))],
    )
    played = player.play(Walk(spaces.Box(np.float32([-1, 0]), np.float32([4, 3])), 5), *script)
    np.testing.assert_allclose(actions(played), [[0, 0], [2, 0], [2, 3], [0, 0], [-1, 3]], atol=1e-6)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(2), [0, 0, 1]),
        (spaces.Discrete(3, start=-1), [0, -1, 1]),
        (spaces.MultiDiscrete([3, 2]), [[1, 0], [0, 0], [2, 1]]),
        (spaces.MultiBinary(2), [[0, 0], [0, 0], [1, 1]]),
        (spaces.Box(-np.inf, np.inf, (1, 2)), [[[0, 0]], [[-1, 0]], [[1, 1]]]),
    ],
)
def test_default_keys_follow_the_space(player, space, expected):
    assert actions(player.play(Walk(space), START, tap(LEFT), tap(RIGHT) + tap(UP))) == expected


@pytest.mark.parametrize(
    ("own", "expected"),
    [({(None,): 5, (ord("w"),): 7, (" ", "w"): 17}, [5, 7, 17]), ({(): 1, (276,): 0, (275,): 2}, [1, 1, 1])],
)
def test_the_environments_own_keys_come_first_if_pygame_still_has_them(player, own, expected):
    env = Walk(spaces.Discrete(max(own.values()) + 1))
    env.get_keys_to_action = lambda: own
    assert actions(player.play(env, START, down(pygame.K_w), tap(pygame.K_SPACE))) == expected


def test_without_rendering_an_observed_image_is_shown_and_masks_are_kept(player):
    played = player.play(Match(form="image"), START, *[[]] * 9, seed=0)
    steps = played.transitions()
    assert [colour[0] for colour in player.colours[:10]] == steps.obs[:, 0, 0, 0].tolist()
    assert steps.action_masks.shape == (10, 2) and not steps.terminated.any()


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (Walk(), {"keys": {"lfet": 1}}, "Unknown key 'lfet'"),
        (Walk(), {"keys": {"a": 4}}, r"neither an action in Discrete\(4\)"),
        (Walk(), {"keys": {"a": 0.5}}, "neither an action"),
        (Walk(), {"keys": {"a": "dicsard"}}, "nor one of the commands"),
        (Walk(spaces.Box(-1, 1, (2,))), {"keys": {"a": [1]}}, "neither an action"),
        (Walk(), {"keys": {"enter": 1, "button7": 2}}, "No key is left to start"),
        (Walk(spaces.Discrete(11)), {}, "Set your own"),
        (Walk(), {"speed": -1}, "speed must be"),
        (Walk(render_mode="human"), {}, "render_mode='rgb_array'"),
        (Noise(), {}, "nothing to show"),
    ],
)
def test_mistakes_are_named_before_anyone_plays(player, env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        player.play(env, **kwargs)
    assert not player.paces


@pytest.mark.filterwarnings("ignore::UserWarning:sb3_adversarial")
def test_a_file_that_cannot_be_added_to_is_left_alone(player, tmp_path):
    path, own = tmp_path / "mine.npz", Demonstrations.record(lambda _: 0, Walk(), 2)
    steps = own.transitions()
    cases = {
        "own format": lambda: np.savez(path, observations=steps.obs, actions=steps.actions),
        "has contexts": lambda: own.with_contexts("slow").save(path),
        "has no actions": lambda: Demonstrations.load(own, actions=False).save(path),
        "no episode ends": lambda: Demonstrations.from_arrays(steps.obs, steps.actions).save(path),
        "shape": lambda: Match.demonstrations().save(path),
    }
    for message, write in cases.items():
        write()
        before = path.read_bytes()
        with pytest.raises(ValueError, match=message):
            player.play(Walk(), START, [], [], append=True)
        assert path.read_bytes() == before and not player.paces


def test_the_command_records_and_adds_to_its_file(player, capsys):
    command = ["record", "--human", "--env", "CartPole-v1", "--env-arg", "max_episode_steps=2", "--out", "a/b.npz"]
    player.script = [START + tap(pygame.K_d), []]
    assert main([*command, "--key", "d=1", "--speed", "0.1"]) == 0 and player.paces[1] == 5
    assert "action 1: d" in capsys.readouterr().out
    assert main(command) == 1 and "--append" in capsys.readouterr().err
    player.script = [DISCARD, START, tap(RIGHT), DISCARD, START + tap(RIGHT), tap(RIGHT)]
    assert main([*command, "--append"]) == 0
    played = Demonstrations.load("a/b.npz")
    assert actions(played) == [1, 0, 1, 1] and n_impossible(played) == 0
    assert len(np.unique(played.transitions().obs[::2], axis=0)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Say who plays"),
        (["--human"], "--env ID"),
        (["--human", "model.zip"], "model.zip does not go with --human"),
        (["model.zip", "--speed", "0"], "--speed needs --human"),
    ],
)
def test_flags_that_do_not_go_together(player, capsys, arguments, message):
    assert main(["record", "--out", "mine.npz", *arguments]) == 1 and message in capsys.readouterr().err


def test_a_missing_screen_or_extra_is_named(player, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "no such driver")
    with pytest.raises(OSError, match="needs a screen"):
        player.play(Walk())
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(ImportError, match=r"sb3_adversarial\[human\]"):
        player.play(Walk())
