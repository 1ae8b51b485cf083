"""The words of made-up prompts. Each is so common that most tokenizers have it as one token."""

_WORDS = """
time year people way day man thing woman life child world school state family student group country
problem hand part place case week company system program question work number night point home
water room mother area money story fact month lot right study book eye job word business issue side
kind head house service friend father power hour game line end member law car city name team minute
idea body back parent face level office door health person art war history party result change
reason research girl moment air teacher force education foot boy age policy music market sense plan
college interest effect class field role rate heart show leader light voice price report view town
road arm value season player record paper space ground form event matter center table court oil
cost figure street image phone picture piece land product doctor wall news test movie north love
step film tree source hair window evidence page term sound summer river plant good new first last
long great little old big high small large next early young few public able late hard major better
free true whole easy strong clear recent open red green blue white dark cold warm deep simple
common natural short single make know take see come think look want give use find tell ask feel try
leave call keep begin help talk turn start play run move live write sit stand learn read grow walk
offer build stay fall reach draw watch follow stop winter bridge forest
"""
WORDS = tuple(_WORDS.split())
