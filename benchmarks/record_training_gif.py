"""Save the start of a run's first evaluation episode as a small GIF. Arguments: RUN FILE."""

import sys

from PIL import Image

from playgym.agents import play
from playgym.agents.evaluation import FIRST_SEED
from playgym.agents.training import Run

if __name__ == "__main__":
    run, frames = Run.load(sys.argv[1]), []
    with run.recipe.make_env(enable_rendering=True) as env:

        def capture_frame(_):
            frame = Image.fromarray(env.render())
            frame.thumbnail((240, 240), Image.Resampling.BOX)
            frames.append(frame.quantize(32, Image.Quantize.FASTOCTREE))

        print(play(env, run.policy(env), seed=FIRST_SEED, max_steps=72, watch=capture_frame))
        step_ms = 1000 / env.metadata["render_fps"]
    frames[0].save(sys.argv[2], save_all=True, append_images=frames[1:], duration=step_ms, loop=0)
