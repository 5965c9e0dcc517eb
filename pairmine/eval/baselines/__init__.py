"""The comparison methods, one to a file."""

from pairmine.eval.baselines import (
    afr,
    dfr,
    fairerclip,
    groupdro,
    jtt,
    ours,
    plain,
    prism,
    prism_mini,
    roboshot,
    semi,
    zero_shot,
)

METHODS = {
    method.name: method
    for method in (
        zero_shot.METHOD,
        plain.METHOD,
        roboshot.METHOD,
        prism.METHOD,
        prism_mini.METHOD,
        fairerclip.METHOD,
        fairerclip.UNLABELLED,
        semi.METHOD,
        jtt.METHOD,
        afr.METHOD,
        ours.PAPER,
        ours.PAPER_TUNED,
        ours.AUTO,
        dfr.METHOD,
        groupdro.METHOD,
        plain.GROUP_BALANCED,
    )
}
