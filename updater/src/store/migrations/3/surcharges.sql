-- A price includes its surcharge, and its origin says so in the words that new slots get.
UPDATE OR IGNORE names SET text = replace(text, ', plus ', ', including a surcharge of ')
WHERE id IN (SELECT origin FROM factors WHERE kind = 'price') AND text GLOB '*, plus * a kWh*';
