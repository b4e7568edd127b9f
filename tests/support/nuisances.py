"""What an ordinary day does to a picture, made from real footage with ffmpeg."""

import subprocess

from tests.support.needs import program


def _gain(expression):
    """Multiply the grey levels by a function of the time `t`; `eq` pivots about mid-grey."""
    return f"eq=contrast='{expression}':brightness='(({expression})-1)/2':eval=frame"


def _shake(share, x="sin(t*19)+0.5*sin(t*43)", y="cos(t*23)+0.5*sin(t*7)"):
    """Move the picture by up to this share of its width. Doubling its size allows half pixels."""
    return (
        "scale=640:-2,pad=iw+64:ih+64:32:32,fillborders=32:32:32:32:mirror,"
        f"crop=iw-64:ih-64:'32+{share}*427*({x})':'32+{share}*427*({y})':exact=1"
    )


def _clock(share):
    return (
        "drawtext=text='%{pts\\:hms}':x=w/20:y=h/2:fontcolor=white:box=1:boxcolor=black"
        f":fontsize=h*{share}"
    )


def _lit_by(layer):
    """Lighten the picture by a layer, which these filters make from a mid-grey one."""
    return f"split[a][b];[b]lutyuv=y=128,{layer}[layer];[a][layer]blend=c0_mode=screen"


def _rain(rarity):
    """Streaks that last one frame each, as drops fall too fast to be seen twice."""
    return _lit_by(
        f"noise=c0s=100:c0f=t,lutyuv=y='255*gt(val,{rarity})',"
        "gblur=sigma=0.5:sigmaV=6:steps=3,lutyuv=y='min(5*val,150)'"
    )


def _snow(size_px, fall):
    """Flakes that drift down by this share of the height in each frame."""
    return (
        _lit_by(
            f"trim=end_frame=1,scale=iw/{size_px}:ih/{size_px},geq=lum='255*lt(random(0),0.012)':cb=128,"
            f"scale=iw*{size_px}:ih*{size_px},loop=-1:1,setpts=N/30/TB,scroll=v=-{fall}:h=0.002[flakes];"
            "[a]split[a][size];[flakes][size]scale2ref[flakes][size];[size]nullsink;[flakes]null"
        )
        + ":shortest=1"
    )


def _glow(width, height, opacity, x, y, when):
    """A soft white patch of this size in pixels, whose corner is at `x` and `y`."""
    return (
        f"null[a];color=white:{width}x{height}:d=1:r=1,format=yuva420p,geq=lum=255:cb=128:"
        f"a='{opacity}*255*exp(-4*pow(hypot(2*X/W-1,2*Y/H-1),3))'[glow];"
        f"[a][glow]overlay=x='{x}':y='{y}':enable='{when}'"
    )


_EVERY_3_S = "mod(floor(t/3),2)"

# For each: the filter, then any options of the encoder.
NUISANCES = {
    "lights step 20%": (_gain(f"1-0.2*{_EVERY_3_S}"),),
    "lights step 60%": (_gain(f"1-0.6*{_EVERY_3_S}"),),
    "exposure steps to overexposed": (f"eq=brightness='0.3*{_EVERY_3_S}':eval=frame",),
    "exposure hunts": (_gain("1+0.25*sin(t*5)"),),
    "lights flicker": (_gain("1-0.15*mod(floor(n/2),2)"),),
    "half the lights switch": (f"drawbox=w=iw/2:color=black@0.5:t=fill:enable='{_EVERY_3_S}'",),
    "dusk to 40%": (_gain("max(0.4,1-t/10)") + ",noise=c0s=4:c0f=t",),
    "dusk to 20%": (_gain("max(0.2,1-t/10)") + ",noise=c0s=6:c0f=t",),
    "infrared switch": (
        f"eq=gamma=1.8:contrast=0.7:enable='{_EVERY_3_S}',noise=c0s=10:c0f=t:enable='{_EVERY_3_S}'",
    ),
    "infrared switch, tones inverted": (f"negate=enable='{_EVERY_3_S}'",),
    "shake 0.3%": (_shake(0.003),),
    "shake 1%": (_shake(0.01),),
    "shake 2.5%": (_shake(0.025),),
    "shake at random, 1%": (_shake(0.01, "3*random(0)-1.5", "3*random(0)-1.5"),),
    "pole sways": (_shake(0.02, "1.5*sin(t*4)", "0.4*cos(t*3)") + ",rotate='0.01*sin(t*9)'",),
    "sensor noise 12": ("noise=c0s=12:c0f=t",),
    "sensor noise 35": ("noise=c0s=35:c0f=t",),
    "keyframe pulse": ("noise=c0s=10:c0f=t", "-g", "10", "-crf", "33"),
    "keyframe pulse, starved": ("noise=c0s=20:c0f=t", "-g", "6", "-crf", "40"),
    "frames repeated, 5 to 25 a second": ("fps=5,fps=25",),
    "frames repeated, with noise": ("fps=7,fps=30,noise=c0s=6:c0f=t",),
    "20% of frames dropped": ("select='gt(random(0),0.2)'",),
    "50% of frames dropped": ("select='gt(random(0),0.5)'",),
    "30% dropped and filled": ("select='gt(random(0),0.3)',fps=source_fps",),
    "stalls of 0.7 s": ("select='gt(mod(t,3),0.7)',fps=source_fps",),
    "240 pixels wide": ("scale=240:-2",),
    "1280 pixels wide": ("scale=1280:-2",),
    "squeezed to 352×288": ("scale=352:288",),
    "stretched to 640×360": ("scale=640:360",),
    "10 frames a second": ("fps=10",),
    "5 frames a second": ("fps=5",),
    "small clock": (_clock(0.05),),
    "large clock": (_clock(0.12),),
    "rain": (_rain(254),),
    "heavy rain": (_rain(235),),
    "snow": (_snow(2, 0.008),),
    "snow, large flakes": (_snow(4, 0.016),),
    "an insect flies about": (
        _glow(
            12,
            12,
            1,
            "W*(0.5+0.3*sin(t*3)+0.1*sin(t*11))",
            "H*(0.5+0.3*cos(t*4)+0.1*sin(t*13))",
            "1",
        ),
    ),
    "a moth at the lens": (
        _glow(60, 44, 0.8, "W*(2*mod(t,3)-0.2)", "H*(0.4+0.2*sin(t*9))", "lt(mod(t,3),0.6)"),
    ),
    "headlights sweep": (_glow(240, 140, 0.5, "W*(mod(t,4)/1.5-0.8)", "H*0.3", "1"),),
    "headlights glare": (_glow(300, 240, 0.9, "W*0.2", "-H*0.1", "lt(mod(t,3),1)"),),
}


def degrade(source, target, nuisance):
    """Write a copy of a video with a nuisance. Frames keep their times."""
    graph, *options = NUISANCES[nuisance]
    command = [program("ffmpeg"), "-v", "error", "-y", "-i", source, "-vf", graph]
    command += ["-fps_mode", "vfr", "-c:v", "libx264", "-threads", "1", "-preset", "superfast"]
    subprocess.run([*command, "-crf", "23", *options, "-pix_fmt", "yuv420p", target], check=True)
    return target
